// Parts joined along AXIS. EACH_PART applies a macro to the name and the first position of each.
out_T4 compute4(Index at) {
  out_T4 quad = out_T4(0);
  // Joined along the packed axis, one quad may take its lanes from several parts.
  ivec4 positions = at[AXIS] + (AXIS == out_PACKED ? LANES : ivec4(0));

#define TAKE(part, first)                                                                        \
  if (positions.w >= first && positions.x < first + part##_size[AXIS]) {                         \
    out_T4 taken = out_T4(window4_##part(with_axis(at, AXIS, at[AXIS] - first), out_PACKED));    \
    quad = mix(quad, taken, greaterThanEqual(positions, ivec4(first)));                          \
  }
  EACH_PART(TAKE)
  return quad;
}

#include "lib/each_quad.glsl"
