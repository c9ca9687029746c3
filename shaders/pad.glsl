// x, moved by `before` and continued beyond its edges.
const int CONSTANT = 0, REFLECT = 1, EDGE = 2, WRAP = 3;

int wrapped(int position, int period) {
  int rest = int(uint(abs(position)) % uint(period));
  return position < 0 && rest != 0 ? period - rest : rest;
}

out_T compute(Index at) {
  EACH_AXIS(axis) {
    if (!has_axis(PADDED, axis)) continue;
    at[axis] -= before[axis];
    int last = x_size[axis] - 1;
    if (MODE == WRAP) at[axis] = wrapped(at[axis], last + 1);
    if (MODE == REFLECT) at[axis] = last - abs(last - wrapped(at[axis], max(2 * last, 1)));
  }
#ifdef HAS_filler
  if (!is_inside(at, x_size)) return out_T(load_filler(ORIGIN));
#endif
  return MODE == CONSTANT && !is_inside(at, x_size) ? out_T(0) : out_T(load_x(at));  // a load stops at the edge
}

#include "lib/each_element.glsl"
