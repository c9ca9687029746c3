// Normalise, once each row's or channel's numbers are known.
#include "lib/affine.glsl"

vec4 compute4(Index at) {
  precise vec4 deviation = load4_x(at, out_PACKED) - load4_centres(at, out_PACKED);
  return affine(deviation * load4_scales(at, out_PACKED) + load4_shifts(at, out_PACKED), at, out_PACKED);
}

#include "lib/each_quad.glsl"
