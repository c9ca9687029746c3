#include "lib/indexing.glsl"

x_T4 compute4(Index at) {
  x_T4 quad = x_T4(0);
  Index place;
  // Past the indexed axes, a quad of the result is a quad of x.
  if (out_PACKED < SHIFT) return locate(at, x_size, place) ? load4_x(place, RUN_AXIS) : quad;
  EACH_LANE(lane) {
    int position = at[out_PACKED] + lane;
    if (position < out_size[out_PACKED] && locate(with_axis(at, out_PACKED, position), x_size, place)) quad[lane] = load_x(place);
  }
  return quad;
}

#include "lib/each_quad.glsl"
