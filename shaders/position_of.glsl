// Fold the positions along AXIS at which x holds its row's peak or a NaN.
ivec4 terms_at(Index at) {
  COMPARED values = COMPARED(load4_x(at, VECTOR_AXIS));
  ivec4 positions = at[AXIS] + (AXIS == VECTOR_AXIS ? LANES : ivec4(0));
  ivec4 at_peaks = mix(ivec4(identity), positions, equal(values, COMPARED(load4_peaks(at, VECTOR_AXIS))));
  return mix(at_peaks, positions, isnan(vec4(values)));
}

#include "lib/fold.glsl"
