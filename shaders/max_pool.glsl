// The largest in each window and, if asked for, where it was. A NaN wins.
#include "lib/sliding.glsl"

void main() {
  Index at, tap = ORIGIN;
  if (!own_quad_out(at)) return;
  x_T4 peaks = x_T4(lowest);
  ivec4 places = ivec4(-1);
  EACH_TAP(number, tap) {
    Tap found = load_tap(at, tap);
    ivec4 is_first = ivec4(lessThan(places, ivec4(0))), is_nan = ivec4(isnan(vec4(found.values)));
    bvec4 wins = bvec4(ivec4(found.is_inside) & (is_first | is_nan | ivec4(greaterThan(found.values, peaks))));
    peaks = mix(peaks, found.values, wins);
    places = mix(places, found.place, wins);
  }
  store4_out(at, out_PACKED, peaks);
#ifdef HAS_indices
  store4_indices(at, out_PACKED, places);
#endif
}
