// Softmax of long rows, once their peaks and totals are known.
#include "lib/softmax.glsl"

vec4 compute4(Index at) {
  return softmax(load4_x(at, out_PACKED) - load4_shifts(at, out_PACKED), load4_totals(at, out_PACKED));
}

#include "lib/each_quad.glsl"
