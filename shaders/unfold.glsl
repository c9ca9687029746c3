// Windows along x's AXIS, one each `step`. The result's axis 0 runs through a window.
x_T compute(Index at) {
  Index source = ORIGIN;
  EACH(axis, RANK - 1) source[axis] = at[axis + 1];
  source[AXIS] = source[AXIS] * step + at[0];
  return load_x(source);
}

#include "lib/each_element.glsl"
