// Convolution of each channel with its own kernel. `weight` is prepacked as [taps, channels].
#include "lib/clamped.glsl"
#include "lib/sliding.glsl"

vec4 compute4(Index at) {
  Index channel = along(0, at[SPATIAL]), tap = ORIGIN;
  bool spans_channels = out_PACKED == SPATIAL;
  vec4 sums = vec4(0.0);
#ifdef HAS_bias
  sums = spans_channels ? load4_bias(channel, 0) : vec4(load_bias(channel));
#endif
  EACH_TAP(number, tap) {
    Tap found = load_tap(at, tap);
    Index weight_at = with_axis(channel, 1, number);
    sums += mix(vec4(0.0), found.values, found.is_inside) * (spans_channels ? load4_weight(weight_at, 0) : vec4(load_weight(weight_at)));
  }
  return clamped(sums);
}

#include "lib/each_quad.glsl"
