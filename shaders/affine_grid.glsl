// The points that [batch, DIMS, DIMS + 1] maps make of an image. Axis 0 of `out` holds each point's numbers in turn.
float compute(Index at) {
  Index entry = with_axis(along(1, at[0] % DIMS), 2, at[DIMS]);
  at[0] /= DIMS;
  float total = load_maps(with_axis(entry, 0, DIMS));
  EACH(axis, DIMS) {
    // From -1 to 1: the centres of the outer pixels if ALIGN_CORNERS, or else their edges.
    float point = float(2 * at[axis] + 1 - image[axis]) / float(max(image[axis] - int(ALIGN_CORNERS), 1));
    total += point * load_maps(with_axis(entry, 0, axis));
  }
  return total;
}

#include "lib/each_element.glsl"
