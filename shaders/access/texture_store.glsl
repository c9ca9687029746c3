// A whole texel, with zeros in its padding. `axis` must be the packed one, unless both have size 1.
void store4_$x(Index at, int axis, $vector quad) {
  quad = mix($vector(0), quad, lessThan(at[axis] + LANES, ivec4(${x}_size[axis])));
#if $is_half
  quad = nearest_half(quad);
#endif
  imageStore(${x}_image, texel_$x(at), $to_texel(quad));
}
