// The largest in each window and, if asked for, where it was. A NaN wins.
#include "lib/sliding.glsl"

void main() {
  Index at, tap = ORIGIN;
  if (!own_quad_out(at)) return;
  x_T4 peaks = x_T4(lowest);
  ivec4 places = ivec4(-1);
  for (int number = 0; number < taps; ++number, tap = next_tap(tap)) {
    Tap found = load_tap(at, tap);
    EACH_LANE(lane) {
      x_T value = found.values[lane];
      if (found.is_inside[lane] && (places[lane] < 0 || value > peaks[lane] || isnan(float(value)))) {
        peaks[lane] = value;
        places[lane] = found.place[lane];
      }
    }
  }
  store4_out(at, out_PACKED, peaks);
#ifdef HAS_indices
  store4_indices(at, out_PACKED, places);
#endif
}
