// start + step * position, along axis 0.
out_T compute(Index at) { return out_T(step == 0 ? start : start + step * at[0]); }

#include "lib/each_element.glsl"
