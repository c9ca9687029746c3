// x, with the elements that a strided view covers taken from `values`.
#include "lib/view.glsl"

out_T compute(Index at) {
  Index within = ORIGIN;
  EACH_AXIS(axis) {
    if (step[axis] != 0) within[FOLLOWS >> 4 * axis & 15] = (at[axis] - start[axis]) / step[axis];
  }
  bool is_covered = is_inside(within, view_size) && source_of(within) == at;
  return is_covered ? out_T(load_values(within)) : out_T(load_x(at));
}

#include "lib/each_element.glsl"
