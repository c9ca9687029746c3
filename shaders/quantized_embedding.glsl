// Rows of codes, less their zero points and times their scales. Each `group` of columns has its own of those.
#include "lib/indexing.glsl"

// Four-bit codes come two to a byte, each 8 above its value.
float code_at(Index place) {
  if (BITS == 8) return float(load_x(place));
  int pair = int(load_x(with_axis(place, 0, place[0] >> 1)));
  return float(bitfieldExtract(uint(pair), (place[0] & 1) == int(LOW_FIRST) ? 4 : 0, 4)) - 8.0;
}

vec4 dequantized(vec4 codes, Index place) {
  Index block = along(0, int(uint(place[0]) / uint(group)));
#ifdef HAS_zeros
  codes -= float(load_zeros(with_axis(block, ZEROS_ROW_AXIS, place[1])));
#endif
  return codes * float(load_scales(with_axis(block, SCALES_ROW_AXIS, place[1])));
}

vec4 compute4(Index at) {
  vec4 quad = vec4(0.0);
  Index place;
  if (QUAD_IN_ONE_GROUP) {
    if (!locate(at, x_size, place)) return quad;
    if (BITS == 8) quad = vec4(load4_x(place, 0));
    else EACH_LANE(lane) quad[lane] = code_at(with_axis(place, 0, place[0] | lane));
    return dequantized(quad, place);
  }
  EACH_LANE(lane) {
    Index own = with_axis(at, out_PACKED, at[out_PACKED] + lane);
    if (own[out_PACKED] < out_size[out_PACKED] && locate(own, x_size, place)) {
      quad[lane] = dequantized(vec4(code_at(place)), place).x;
    }
  }
  return quad;
}

#include "lib/each_quad.glsl"
