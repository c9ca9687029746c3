// A whole texel, with zeros in its padding. `axis` must be the packed one, unless both have size 1.
void store4_$x(Index at, int axis, $vector quad) {
  quad = mix($vector(0), quad, lessThan(at[axis] + LANES, ivec4(${x}_size[axis])));
#if $is_half
  quad = nearest_half(quad);
#endif
  imageStore(${x}_image, texel_$x(at), $texel(quad));
}

// Where this invocation's texel starts, in a dispatch with one invocation for each.
bool own_quad_$x(out Index at) {
  uvec3 texel = invocation_id();
  uint slices = uint(slices_$x());
  at = ORIGIN;
  at[0] = int(texel.x);
  at[1] = int(texel.y);
  at[3] = int(texel.z / slices);
  at[2] = int(texel.z - at[3] * slices);
  at[${x}_PACKED] *= 4;
  return is_inside(at, ${x}_size);
}
