#version 450
// One invocation for each row.
layout(local_size_x = 8) in;
layout(binding = 0) writeonly buffer Weights { float weights[]; };
layout(binding = 1) readonly buffer Scores { float scores[]; };
layout(push_constant) uniform Sizes { uint rows; uint columns; };

void main() {
  uint row = gl_GlobalInvocationID.x;
  if (row >= rows) return;
  float peak = scores[row * columns];
  for (uint k = 1; k < columns; ++k) peak = max(peak, scores[row * columns + k]);
  float total = 0.0;
  for (uint k = 0; k < columns; ++k) total += exp(scores[row * columns + k] - peak);
  for (uint k = 0; k < columns; ++k) weights[row * columns + k] = exp(scores[row * columns + k] - peak) / total;
}
