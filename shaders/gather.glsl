#include "lib/indexing.glsl"

x_T4 compute4(Index at) {
  x_T4 quad = x_T4(0);
  Index place;
  // Along an axis that no index spans, a quad of the result is a quad of x.
  if (RUN_AXIS >= 0) return locate(at, x_size, place) ? load4_x(place, max(RUN_AXIS, 0)) : quad;
  EACH_LANE(lane) {
    int position = min(at[out_PACKED] + lane, out_size[out_PACKED] - 1);
    if (locate(with_axis(at, out_PACKED, position), x_size, place)) quad[lane] = load_x(place);
  }
  return quad;
}

#include "lib/each_quad.glsl"
