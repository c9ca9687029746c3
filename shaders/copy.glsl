// The same elements in another storage, packing or precision.
x_T4 compute4(Index at) { return load4_x(at, out_PACKED); }

#include "lib/each_quad_across.glsl"
