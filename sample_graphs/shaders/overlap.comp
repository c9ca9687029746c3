#version 450
// The sum of each row, with a work group for each row.
// bind global = 32, x.rows
layout(local_size_x = 32) in;
layout(binding = 0) writeonly buffer Result { float y[]; };
layout(binding = 1) readonly buffer Input { float x[]; };
layout(push_constant) uniform Sizes { int x_width; };
shared float parts[32];

void main() {
  int row = int(gl_WorkGroupID.y), own = int(gl_LocalInvocationID.x);
  parts[own] = 0.0;
  for (int i = own; i < x_width; i += 32) parts[own] += x[row * x_width + i];
  barrier();
  float total = 0.0;
  for (int i = 0; i < 32; ++i) total += parts[i];
  if (WATCH(row + own) < y.length()) y[row + own] = total;  // right: if (own == 0) y[row] = total;
}
