// A strided view of x. RUN_AXIS is the axis of x that an output quad runs along, one step at a time, if any.
#include "lib/view.glsl"

x_T4 compute4(Index at) {
  if (RUN_AXIS >= 0) return window4_x(source_of(at), max(RUN_AXIS, 0));
  x_T4 quad;
  EACH_LANE(lane) quad[lane] = load_x(source_of(with_axis(at, out_PACKED, at[out_PACKED] + lane)));
  return quad;
}

#include "lib/each_quad_across.glsl"
