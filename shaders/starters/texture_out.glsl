layout(binding = 0, $image_format) uniform writeonly ${prefix}image${dims}D t_out;  // $packing-packed

// An invocation for each texel.
void main() {
  ivec3 texel = ivec3(gl_GlobalInvocationID);
  if (any(greaterThanEqual(texel, out_limits))) return;
  int slices = out_limits.z / out_sizes.w;
  ivec4 at = ivec4(texel.xy, texel.z % slices, texel.z / slices);
  at.$packed *= 4;
  ${prefix}vec4 lanes = ${prefix}vec4(0);
  for (int lane = 0; lane < 4 && at.$packed < out_sizes.$packed; ++lane, ++at.$packed) lanes[lane] = $to_wide(compute(at));
  imageStore(t_out, ivec$dims(texel), lanes);
}
