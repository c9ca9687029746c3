#version 450
// y = x * scale, with one scale for each column, and an invocation for each channels-packed texel.
layout(local_size_x = 4, local_size_y = 4) in;
layout(binding = 0, rgba32f) uniform writeonly image3D y;
layout(binding = 1) uniform sampler3D x;
layout(binding = 2) readonly buffer Scales { float scale[]; };

void main() {
  ivec3 p = ivec3(gl_GlobalInvocationID);
  if (any(greaterThanEqual(p, imageSize(y)))) return;
  ivec4 columns = min(p.x + ivec4(0, 1, 2, 3), scale.length() - 1);  // right: ivec4 columns = ivec4(p.x);
  vec4 factors = vec4(scale[columns.x], scale[columns.y], scale[columns.z], scale[columns.w]);
  imageStore(y, p, texelFetch(x, p, 0) * WATCH(factors));
}
