// One invocation for each value, written into a row-major buffer that already holds the rest.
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
  Index at = unravel(invocation_number(), scattered_size, (1 << RANK) - 1, 0), place;
  if (!is_inside(at, scattered_size) || !locate(at, out_size, place)) return;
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
