#version 450
// out = scale * a b, where b may lie transposed.
layout(local_size_x = 8, local_size_y = 8) in;
layout(constant_id = 0) const bool TRANSPOSED = false;
layout(binding = 0) writeonly buffer Product { float product[]; };
layout(binding = 1) readonly buffer A { float a[]; };
layout(binding = 2) readonly buffer B { float b[]; };
layout(push_constant) uniform Sizes { uint rows; uint columns; uint inner; float scale; };

void main() {
  uint column = gl_GlobalInvocationID.x, row = gl_GlobalInvocationID.y;
  if (row >= rows || column >= columns) return;
  float total = 0.0;
  for (uint k = 0; k < inner; ++k) {
    total += a[row * inner + k] * b[TRANSPOSED ? column * inner + k : k * columns + column];
  }
  product[row * columns + column] = scale * total;
}
