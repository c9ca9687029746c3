// x, with the elements that a strided view covers taken from `values`. Only axes in the mask STEPPED need a division.
#include "lib/view.glsl"

out_T4 compute4(Index at) {
  out_T4 quad = out_T4(load4_x(at, out_PACKED));
  EACH_LANE(lane) {
    Index own = plus(at, along(out_PACKED, lane)), within = ORIGIN;
    EACH_AXIS(axis) {
      int distance = own[axis] - start[axis];
      if (step[axis] != 0) within[FOLLOWS >> 4 * axis & 15] = has_axis(STEPPED, axis) ? distance / step[axis] : distance;
    }
    if (is_inside(within, view_size) && source_of(within) == own) quad[lane] = out_T(load_values(within));
  }
  return quad;
}

#include "lib/each_quad.glsl"
