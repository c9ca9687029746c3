// Normalise each channel by a given mean and variance.
#define CHANNEL along(0, at[CHANNEL_AXIS])
#define PER_CHANNEL(tensor) (out_PACKED == CHANNEL_AXIS ? load4_##tensor(CHANNEL, 0) : vec4(load_##tensor(CHANNEL)))

vec4 compute4(Index at) {
  vec4 result = (load4_x(at, out_PACKED) - PER_CHANNEL(mean)) * inversesqrt(PER_CHANNEL(variance) + eps);
#ifdef HAS_weight
  result *= PER_CHANNEL(weight);
#endif
#ifdef HAS_bias
  result += PER_CHANNEL(bias);
#endif
  return result;
}

#include "lib/each_quad.glsl"
