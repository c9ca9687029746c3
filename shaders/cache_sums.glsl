// Sums of a [batch, length, heads, width] cache's entries, times `factors` and `scale`.
// SHARERS neighbouring heads of the factors share one of the cache.
Index entry_for(Index at) { return with_axis(at, 1, int(uint(at[1]) / uint(SHARERS))); }

vec4 terms_at(Index at) {
  vec4 entries;
  if (VECTOR_AXIS != 1 || SHARERS == 1) entries = load4_x(entry_for(at), VECTOR_AXIS);
  else EACH_LANE(lane) entries[lane] = load_x(entry_for(plus(at, along(1, lane))));
  return entries * (load4_factors(at, VECTOR_AXIS) * scale);
}

#include "lib/fold.glsl"
