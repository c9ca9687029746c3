// Rows of codes, less their zero points and times their scales. Each `group` of columns has its own of those.
#include "lib/indexing.glsl"

const int PER_BYTE = 8 / BITS;

// Narrower codes come several to a byte, each with half their range added.
float code_at(Index place) {
  if (BITS == 8) return float(load_x(place));
  uint column = uint(place[0]), octet = uint(load_x(with_axis(place, 0, int(column / PER_BYTE))));
  int field = int((LOW_FIRST ? column : ~column) % PER_BYTE);
  return float(bitfieldExtract(octet, field * BITS, BITS)) - float(1 << BITS - 1);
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
