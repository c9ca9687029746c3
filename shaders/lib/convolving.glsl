// What convolutions of floats and of integers do differently.
#include "lib/sums.glsl"

#ifdef HAS_x_zero
#define centred(quad) (quad - load_x_zero(ORIGIN))
#else
#define centred(quad) quad
#endif

#ifdef IN_INTEGERS
#define clamped(quad) quad
#else
// The result within [low, high]. A NaN passes.
vec4 clamped(vec4 quad) { return mix(clamp(quad, low, high), quad, isnan(quad)); }
#endif
