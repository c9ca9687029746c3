// FORMULA on up to three broadcast operands a, b, c of type T.
#include "lib/math.glsl"
#include "lib/transcendental.glsl"
#ifdef HAS_alarm
#include "lib/alarm.glsl"
#endif

#ifdef HAS_overflow
#include "lib/overflow.glsl"
void check(int result, float a, float b, float c) { CHECK; }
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
#else
  const vec4 b4 = vec4(0);
#endif
#ifdef HAS_c
  c_T4 c4 = LOAD4(c);
#else
  const vec4 c4 = vec4(0);
#endif
  out_T4 quad;
  EACH_LANE(lane) {
    T a = T(a4[lane]), b = T(b4[lane]), c = T(c4[lane]);
    bool is_element = at[out_PACKED] + lane < out_size[out_PACKED];
#ifdef HAS_alarm
    if (b == 0) {  // a divisor, or an assertion
      if (is_element) raise_alarm(0);
      b = 1;
    }
#endif
    quad[lane] = out_T(FORMULA);
#ifdef HAS_overflow
    if (is_element) check(quad[lane], a4[lane], b4[lane], c4[lane]);
#endif
  }
  return quad;
}

#include "lib/each_quad.glsl"
