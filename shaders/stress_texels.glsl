#version 450
// Finds the memory limit of a driver that runs on the CPU, where nothing moves bytes as fast as reading texels.

layout(local_size_x_id = 0, local_size_y_id = 1, local_size_z_id = 2) in;
layout(constant_id = 3) const int ROWS = 1;  // that are summed for one result

layout(binding = 0, rgba32f) uniform writeonly restrict image2D results;
layout(binding = 1, rgba32f) uniform readonly restrict image2D sources;

void main() {
  ivec2 at = ivec2(gl_GlobalInvocationID);
  vec4 total = vec4(0);
  for (int row = 0; row < ROWS; ++row) total += imageLoad(sources, ivec2(at.x, at.y * ROWS + row));
  imageStore(results, at, total);
}
