// The same elements in row-major order, under another shape.
Index source_of(int number) { return unravel(number, x_size, SOURCE_AXES, 0); }

x_T4 compute4(Index at) {
  int number = ravel(at, out_size);
  if (WHOLE_QUADS) return load4_x(source_of(number), 0);
  int stride = ravel(along(out_PACKED, 1), out_size);
  x_T4 quad;
  EACH_LANE(lane) quad[lane] = load_x(source_of(number + lane * stride));
  return quad;
}

#include "lib/each_quad.glsl"
