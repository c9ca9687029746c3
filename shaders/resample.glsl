// Along AXIS, each result is a weighted sum of elements of x. The tables have a row for each result.
vec4 weighted_sum(Index at, bool whole_quad) {
  vec4 sums = vec4(0.0);
  for (int tap = 0; tap < indices_size[0]; ++tap) {
    Index entry = with_axis(along(0, tap), 1, at[AXIS]), source = with_axis(at, AXIS, load_indices(entry));
    sums += load_weights(entry) * (whole_quad ? vec4(load4_x(source, out_PACKED)) : vec4(load_x(source)));
  }
  return sums;
}

vec4 compute4(Index at) {
  if (AXIS != out_PACKED) return weighted_sum(at, true);
  vec4 quad;
  EACH_LANE(lane) quad[lane] = weighted_sum(with_axis(at, AXIS, at[AXIS] + lane), false).x;
  return quad;
}

#include "lib/each_quad.glsl"
