// Turn the first `turned` columns of x in pairs, by angles whose tables broadcast against it.
// A pair is two neighbours, which share an entry of the tables, or a column from each of two HALVES.
vec4 compute4(Index at) {
  bool spans_columns = out_PACKED == 0;
  int column = at[0], half_way = turned / 2;
  ivec4 columns = column + (spans_columns ? LANES : ivec4(0));
  bvec4 is_first = HALVES ? lessThan(columns, ivec4(half_way)) : equal(columns & 1, ivec4(0));
  vec4 own = load4_x(at, out_PACKED), partners;
  if (!spans_columns) {
    partners = load4_x(with_axis(at, 0, HALVES ? column + (is_first.x ? half_way : -half_way) : column ^ 1), out_PACKED);
  } else if (HALVES) {
    if (is_first.x) partners = window4_x(with_axis(at, 0, column + half_way), 0);
    if (!is_first.w) partners = mix(window4_x(with_axis(at, 0, column - half_way), 0), partners, is_first);
  } else {
    partners = own.yxwz;
  }

  Index entry = with_axis(at, 0, HALVES ? column : column >> 1), next = plus(entry, along(0, 1));
#define LOOK_UP(table) \
  (spans_columns && !HALVES ? vec2(load_##table(entry), load_##table(next)).xxyy : load4_##table(entry, out_PACKED))
  vec4 results = own * LOOK_UP(cosines) + mix(partners, -partners, is_first) * LOOK_UP(sines);
  return mix(own, results, lessThan(columns, ivec4(turned)));
}

#include "lib/each_quad.glsl"
