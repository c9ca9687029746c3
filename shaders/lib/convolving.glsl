// What convolutions of floats and of integers do differently.
#include "lib/rescaling.glsl"
#include "lib/sums.glsl"

#ifdef HAS_x_zero
#define centred(quad) (quad - load_x_zero(ORIGIN))
#elif defined(X_ZERO)
#define centred(quad) (quad - X_ZERO)
#else
#define centred(quad) quad
#endif

// The results, from their sums. The including shader defines FOR_CHANNELS(x), which loads their four numbers from x.
#if defined(HAS_sum_scales) && defined(HAS_bias)
#define FINISHED(sums) rescaled(sums, FOR_CHANNELS(sum_scales), FOR_CHANNELS(bias))
#elif defined(HAS_sum_scales)
#define FINISHED(sums) rescaled(sums, FOR_CHANNELS(sum_scales), vec4(0.0))
#elif defined(IN_INTEGERS)
#define FINISHED(sums) sums
#elif defined(HAS_bias)
#define FINISHED(sums) clamped(sums + FOR_CHANNELS(bias))
#else
#define FINISHED(sums) clamped(sums)
#endif

#ifndef IN_INTEGERS
// The result within [low, high]. A NaN passes.
vec4 clamped(vec4 quad) { return mix(clamp(quad, low, high), quad, isnan(quad)); }
#endif
