// FORMULA on up to three broadcast operands a, b, c of type T.
#include "lib/math.glsl"
#include "lib/transcendental.glsl"
#ifdef HAS_alarm
#include "lib/alarm.glsl"
#endif

#ifdef SHIFTED  // each operand is a part of a larger tensor
#define LOAD4(x) window4_##x(plus(at, x##_start), out_PACKED)
#else
#define LOAD4(x) load4_##x(at, out_PACKED)
#endif

out_T4 compute4(Index at) {
  a_T4 a4 = LOAD4(a);
#ifdef HAS_b
  b_T4 b4 = LOAD4(b);
#endif
#ifdef HAS_c
  c_T4 c4 = LOAD4(c);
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
