// Along AXIS, each result is a weighted sum of elements of x. The tables have a column for each result.
// With a second pair of tables, it is also one along the next axis inwards. TAPS is their height, or 0 for any.
#define EACH_TAP(tap, table)                                                              \
  for (int first = 0; first < (TAPS > 0 ? TAPS : table##_size[1]); first += max(TAPS, 1)) \
    [[unroll]] for (int later = 0, tap = first; later < max(TAPS, 1); ++later, ++tap)

// What a table holds for each lane of the quad at `at`.
#define ENTRIES(table, tap, axis) \
  (axis == out_PACKED ? load4_##table(with_axis(along(0, at[axis]), 1, tap), 0) : load_##table(with_axis(along(0, at[axis]), 1, tap)).xxxx)

const int INNER_AXIS = AXIS > 0 ? AXIS - 1 : 0;

vec4 weighted_sum(Index at, ivec4 inner_positions) {
  vec4 sums = vec4(0.0);
  EACH_TAP(tap, indices) {
    ivec4 positions = ENTRIES(indices, tap, AXIS);
    Index sources[4];
    EACH_LANE(lane) sources[lane] = with_axis(with_axis(at, INNER_AXIS, inner_positions[lane]), AXIS, positions[lane]);
    vec4 values;
    if (has_axis(MOVED, out_PACKED)) EACH_LANE(lane) values[lane] = load_x(sources[lane]);
    else values = load4_x(sources[0], out_PACKED);
    sums += ENTRIES(weights, tap, AXIS) * values;
  }
  return sums;
}

vec4 compute4(Index at) {
#ifdef HAS_inner_indices
  vec4 sums = vec4(0.0);
  EACH_TAP(tap, inner_indices) {
    sums += ENTRIES(inner_weights, tap, INNER_AXIS) * weighted_sum(at, ENTRIES(inner_indices, tap, INNER_AXIS));
  }
  return sums;
#else
  return weighted_sum(at, ivec4(at[INNER_AXIS]));
#endif
}

#include "lib/each_quad.glsl"
