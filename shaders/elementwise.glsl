// FORMULA on up to three broadcast operands a, b, c of type T.
#include "lib/math.glsl"
#include "lib/transcendental.glsl"
#ifdef HAS_alarm
#include "lib/alarm.glsl"
#endif

out_T4 compute4(Index at) {
  a_T4 a4 = load4_a(at, out_PACKED);
#ifdef HAS_b
  b_T4 b4 = load4_b(at, out_PACKED);
#endif
#ifdef HAS_c
  c_T4 c4 = load4_c(at, out_PACKED);
#endif
  out_T4 quad;
  EACH_LANE(lane) {
    T a = T(a4[lane]);
#ifdef HAS_b
    T b = T(b4[lane]);
#endif
#ifdef HAS_c
    T c = T(c4[lane]);
#endif
#ifdef HAS_alarm
    if (b == 0) {  // a divisor, or an assertion
      if (at[out_PACKED] + lane < out_size[out_PACKED]) raise_alarm(0);
      b = 1;
    }
#endif
    quad[lane] = out_T(FORMULA);
  }
  return quad;
}

#include "lib/each_quad.glsl"
