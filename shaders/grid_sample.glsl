// x [n, c, h, w], read at the points of grid [n, h, w, 2], which run from -1 to 1.
const int NEAREST = 1, BILINEAR = 2, BICUBIC = 4;  // TAPS, along each axis
const int ZEROS = 0, BORDER = 1, REFLECTION = 2;

vec2 image_size() { return vec2(x_size[0], x_size[1]); }

vec2 padded(vec2 point) {
  if (PADDING == REFLECTION) {
    float edge = ALIGN_CORNERS ? 0.0 : -0.5;
    vec2 span = max(image_size() - 1.0 - 2.0 * edge, 1e-9);
    point = edge + span - abs(span - mod(point - edge, 2.0 * span));
  }
  return PADDING == ZEROS ? point : clamp(point, vec2(0.0), image_size() - 1.0);
}

float tap_weight(float distance) {
  if (TAPS != BICUBIC) return TAPS == NEAREST ? 1.0 : 1.0 - distance;
  return distance <= 1.0 ? (1.25 * distance - 2.25) * distance * distance + 1.0 : -0.75 * (((distance - 5.0) * distance + 8.0) * distance - 4.0);
}

vec4 sampled(Index at, bool whole_quad) {
  Index entry = Index(0, at[0], at[1], at[3]);
  vec2 point = (vec2(load_grid(entry), load_grid(with_axis(entry, 0, 1))) + 1.0) / 2.0;
  point = ALIGN_CORNERS ? point * (image_size() - 1.0) : point * image_size() - 0.5;
  if (TAPS != BICUBIC) point = padded(point);
  vec2 first = TAPS == NEAREST ? roundEven(point) : floor(point) - (TAPS / 2 - 1);
  vec4 sums = vec4(0.0);
  EACH(tap, TAPS * TAPS) {
    vec2 corner = first + vec2(tap % TAPS, tap / TAPS), distance = abs(point - corner);
    corner = clamp(TAPS == BICUBIC ? round(padded(corner)) : corner, vec2(-1.0), image_size());
    Index source = Index(corner, at[2], at[3]);
    vec4 terms = (whole_quad ? load4_x(source, out_PACKED) : vec4(load_x(source))) * (tap_weight(distance.x) * tap_weight(distance.y));
    sums += mix(vec4(0.0), terms, bvec4(all(lessThan(uvec2(source.xy), uvec2(x_size.xy)))));
  }
  return sums;
}

vec4 compute4(Index at) {
  if (out_PACKED > 1) return sampled(at, true);  // channels share their point
  vec4 quad;
  EACH_LANE(lane) quad[lane] = sampled(plus(at, along(out_PACKED, lane)), false).x;
  return quad;
}

#include "lib/each_quad.glsl"
