// Values are written into a buffer that already holds the rest: one by each invocation, or four along RUN_AXIS.
#include "lib/indexing.glsl"

#ifdef COMBINE
#include "lib/math.glsl"
layout(binding = 0) coherent buffer Words { int words[]; };
#if out_IS_FLOAT
#define TO_WORD floatBitsToInt
#define FROM_WORD intBitsToFloat
#else
#define TO_WORD int
#define FROM_WORD int
#endif
#endif

void main() {
  Index at = unravel(invocation_number(), counts, (1 << RANK) - 1, FASTEST_AXIS), place;
  if (!is_inside(at, counts)) return;
  if (RUN_AXIS >= 0) at[FASTEST_AXIS] *= 4;
  if (!locate(at, out_size, place)) return;
  if (RUN_AXIS >= 0) {
    store4_out(place, max(RUN_AXIS, 0), out_T4(load4_values(at, FASTEST_AXIS)));
    return;
  }
  out_T b = out_T(load_values(at));
#ifdef COMBINE
  // Vulkan 1.1 has atomics for integers only, so a result is swapped in if nobody else came first.
  int offset = inner(place, out_stride), found = words[offset], expected;
  do {
    expected = found;
    out_T a = FROM_WORD(expected);
    found = atomicCompSwap(words[offset], expected, TO_WORD(COMBINE));
  } while (found != expected);
#else
  store_out(place, b);
#endif
}
