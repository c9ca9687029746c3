// Convolution of each channel with its own kernel. `weight` is prepacked as [taps, channels].
#include "lib/convolving.glsl"
#include "lib/sliding.glsl"

#define FOR_CHANNELS(x) (spans_channels ? load4_##x(channel, 0) : x##_T4(load_##x(channel)))

out_T4 compute4(Index at) {
  Index channel = along(0, at[SPATIAL]), tap = ORIGIN;
  bool spans_channels = out_PACKED == SPATIAL;
  Quad sums = Quad(0);
#ifdef HAS_weight_zero
  Quad weight_zero = FOR_CHANNELS(weight_zero);
#endif
  EACH_TAP(number, tap) {
    Tap found = load_tap(at, tap);
    Index weight_at = with_axis(channel, 1, number);
    Quad weights = spans_channels ? load4_weight(weight_at, 0) : Quad(load_weight(weight_at));
#ifdef HAS_weight_zero
    weights -= weight_zero;
#endif
    sums += mix(Quad(0), centred(found.values), found.is_inside) * weights;
  }
  return FINISHED(sums);
}

#include "lib/each_quad.glsl"
