// Copies a run of a texture's texels into a buffer, bit for bit. It sees every lane as an unsigned integer.

layout(local_size_x_id = 0, local_size_y_id = 1, local_size_z_id = 2) in;
layout(constant_id = 3) const int LANE_BYTES = 4;

layout(binding = 0) writeonly buffer Wide { uvec4 wide[]; };
layout(binding = 0) writeonly buffer Middling { uvec2 middling[]; };
layout(binding = 0) writeonly buffer Narrow { uint narrow[]; };
layout(binding = 1) uniform SAMPLER source;
layout(push_constant) uniform Run { uint width, height, first, count; };

void main() {
  uint at = gl_GlobalInvocationID.x, number = first + at;
  if (at >= count) return;
  uvec4 lanes = texelFetch(source, POSITION(uvec3(number % width, number / width % height, number / width / height)), 0);
  if (LANE_BYTES == 4) {
    wide[at] = lanes;
  } else if (LANE_BYTES == 2) {
    middling[at] = lanes.xz | lanes.yw << 16;
  } else {
    narrow[at] = lanes.x | lanes.y << 8 | lanes.z << 16 | lanes.w << 24;
  }
}
