// x [n, c, h, w], read at the points of grid [n, h, w, 2], which run from -1 to 1. Or likewise in 3D.
const int NEAREST = 1, BILINEAR = 2, BICUBIC = 4;  // TAPS, along each axis
const int ZEROS = 0, BORDER = 1, REFLECTION = 2;

#if RANK == 4
#define DIMS 2
#define Point vec2
#else
#define DIMS 3
#define Point vec3
#endif

Point image_size() { return Point(vec3(x_size[0], x_size[1], x_size[2])); }

Point padded(Point point) {
  if (PADDING == REFLECTION) {
    float edge = ALIGN_CORNERS ? 0.0 : -0.5;
    Point span = max(image_size() - 1.0 - 2.0 * edge, 1e-9);
    point = edge + span - abs(span - mod(point - edge, 2.0 * span));
  }
  return PADDING == ZEROS ? point : clamp(point, Point(0.0), image_size() - 1.0);
}

float tap_weight(float distance) {
  if (TAPS != BICUBIC) return TAPS == NEAREST ? 1.0 : 1.0 - distance;
  return distance <= 1.0 ? (1.25 * distance - 2.25) * distance * distance + 1.0 : -0.75 * (((distance - 5.0) * distance + 8.0) * distance - 4.0);
}

vec4 sampled(Index at, bool whole_quad) {
  Index entry = at;
  EACH(axis, DIMS) entry[axis + 1] = at[axis];
  Point point;
  EACH(axis, DIMS) point[axis] = (load_grid(with_axis(entry, 0, axis)) + 1.0) / 2.0;
  point = ALIGN_CORNERS ? point * (image_size() - 1.0) : point * image_size() - 0.5;
  if (TAPS != BICUBIC) point = padded(point);
  Point first = TAPS == NEAREST ? roundEven(point) : floor(point) - (TAPS / 2 - 1);
  vec4 sums = vec4(0.0);
  EACH(tap, TAPS * TAPS * (DIMS == 3 ? TAPS : 1)) {
    Point corner = first + Point(vec3(tap % TAPS, tap / TAPS % TAPS, tap / (TAPS * TAPS))), distance = abs(point - corner);
    corner = clamp(TAPS == BICUBIC ? round(padded(corner)) : corner, Point(-1.0), image_size());
    Index source = at;
    float weight = 1.0;
    bool inside = true;
    EACH(axis, DIMS) {
      source[axis] = int(corner[axis]), weight *= tap_weight(distance[axis]);
      inside = inside && uint(source[axis]) < uint(x_size[axis]);
    }
    sums += mix(vec4(0.0), (whole_quad ? load4_x(source, out_PACKED) : vec4(load_x(source))) * weight, bvec4(inside));
  }
  return sums;
}

vec4 compute4(Index at) {
  if (out_PACKED >= DIMS) return sampled(at, true);  // channels share their point
  vec4 quad;
  EACH_LANE(lane) quad[lane] = sampled(plus(at, along(out_PACKED, lane)), false).x;
  return quad;
}

#include "lib/each_quad.glsl"
