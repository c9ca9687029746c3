// Windows that slide over the first SPATIAL axes of x, for the four results of a quad at once.
const int SPATIAL_AXES = (1 << SPATIAL) - 1;

struct Tap {
  x_T4 values;
  bvec4 is_inside;  // x
  bvec4 is_counted;  // x or its padding
  ivec4 place;  // among the spatial positions of x
};

// The next index in a window, without a division.
Index next_tap(Index tap) {
  bool carries = true;
  EACH_AXIS(axis) {
    if (axis >= SPATIAL || !carries) continue;
    carries = ++tap[axis] == (axis == 0 && WIDTH > 0 ? WIDTH : kernel[axis]) && axis < SPATIAL - 1;
    if (carries) tap[axis] = 0;
  }
  return tap;
}

// UNROLLED loads are in flight at once: the whole window, one line of its WIDTH, or one if WIDTH is 0.
// With every tap known to the compiler, taps of one line or column share their index arithmetic.
#define EACH_TAP(number, tap)                                                                                  \
  for (int first = 0, number = 0; first < (WIDTH > 0 && UNROLLED > WIDTH ? UNROLLED : taps); first += UNROLLED) \
    [[unroll]] for (int later = WIDTH > 0 ? tap[0] = 0 : 0; later < UNROLLED; ++later, ++number, tap = next_tap(tap))

// Where x is packed along its width, STEP is above 0, and the quads under a line of taps are loaded once for all of them.
const int LEAD = -BEFORE & 3;
const int LINE_QUADS = STEP > 0 ? (LEAD + 3 * STEP + (WIDTH - 1) * GAP) / 4 + 1 : 1;
x_T4 line_quads[LINE_QUADS];

// `at` is the first lane's place.
x_T4 lanes_from_line(Index at, int column) {
  if (column == 0) EACH(quad, LINE_QUADS) line_quads[quad] = load4_x(plus(at, along(0, 4 * quad - LEAD)), 0);
  x_T4 values;
  EACH_LANE(lane) {
    int offset = LEAD + lane * STEP + column * GAP;
    values[lane] = lane_of(line_quads[min(offset >> 2, LINE_QUADS - 1)], offset & 3);
  }
  return values;
}

Tap load_tap(Index at, Index tap) {
  ivec4 inside = ivec4(1), counted = ivec4(1), place = ivec4(0), along_quad;
  int pitch = 1;
  EACH_AXIS(axis) {
    if (axis >= SPATIAL) continue;
    ivec4 result = at[axis] + (axis == out_PACKED ? LANES : ivec4(0));
    ivec4 position = result * stride[axis] - before[axis] + tap[axis] * dilation[axis], end = ivec4(x_size[axis]);
    if (ADAPTIVE) {
      position = result * x_size[axis] / out_size[axis] + tap[axis];
      end = ((result + 1) * x_size[axis] + out_size[axis] - 1) / out_size[axis];
    }
    inside &= ivec4(lessThan(uvec4(position), uvec4(end)));
    counted &= ivec4(lessThan(position, end + after[axis]));
    place += position * pitch;
    pitch *= x_size[axis];
    at[axis] = position.x;
    if (axis == out_PACKED) along_quad = position;
  }
  x_T4 values;
  if (out_PACKED >= SPATIAL) values = load4_x(at, out_PACKED);
  else if (STEP > 0) values = lanes_from_line(at, tap[0]);
  else EACH_LANE(lane) values[lane] = load_x(with_axis(at, out_PACKED, along_quad[lane]));
  return Tap(values, bvec4(inside), bvec4(counted), place);
}
