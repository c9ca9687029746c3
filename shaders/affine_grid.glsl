// The points that [batch, DIMS, DIMS + 1] maps make of an image. Axis 0 of `out` holds each point's numbers in turn.
float mapped(Index at, uint number) {
  Index entry = with_axis(along(1, int(number % DIMS)), 2, at[DIMS]);
  at[0] = int(number / DIMS);
  float total = load_maps(with_axis(entry, 0, DIMS));
  EACH(axis, DIMS) {
    // From -1 to 1: the centres of the outer pixels if ALIGN_CORNERS, or else their edges.
    float point = float(2 * at[axis] + 1 - image[axis]) / float(max(image[axis] - int(ALIGN_CORNERS), 1));
    total += point * load_maps(with_axis(entry, 0, axis));
  }
  return total;
}

// With no branch between the lanes, they share their loads and divisions.
vec4 compute4(Index at) {
  vec4 quad;
  EACH_LANE(lane) quad[lane] = mapped(at, uint(at[0] & ~3 | lane));
  return quad;
}

#include "lib/each_quad.glsl"
