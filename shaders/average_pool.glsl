#include "lib/sliding.glsl"

vec4 compute4(Index at) {
  vec4 sums = vec4(0.0), counts = vec4(0.0);
  Index tap = ORIGIN;
  EACH_TAP(number, tap) {
    Tap found = load_tap(at, tap);
    sums += mix(vec4(0.0), found.values, found.is_inside);
    counts += vec4(COUNTS_PADDING ? found.is_counted : found.is_inside);
  }
  return sums / (divisor != 0.0 ? vec4(divisor) : counts);
}

#include "lib/each_quad.glsl"
