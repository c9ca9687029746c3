// Each axis of x follows one axis of the output: x's position is `start + step * position`.
// FOLLOWS holds that output axis for each axis of x, in four bits each.
Index source_of(Index at) {
  Index source;
  EACH_AXIS(axis) source[axis] = start[axis] + step[axis] * at[FOLLOWS >> 4 * axis & 15];
  return source;
}

x_T4 compute4(Index at) {
  if (RUN_AXIS >= 0) return window4_x(source_of(at), max(RUN_AXIS, 0));
  x_T4 quad;
  EACH_LANE(lane) quad[lane] = load_x(source_of(with_axis(at, out_PACKED, at[out_PACKED] + lane)));
  return quad;
}

#include "lib/each_quad.glsl"
