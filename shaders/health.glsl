// Eight numbers for each work group: the least, greatest and mean of its finite elements, and four counts.
const int GROUP = int(gl_WorkGroupSize.x);
shared vec3 measures[GROUP];
shared ivec4 counts[GROUP];

vec3 merged(vec3 a, vec3 b) { return vec3(min(a.x, b.x), max(a.y, b.y), a.z + b.z); }

void main() {
  int own = int(gl_LocalInvocationIndex);
  Index quads = with_axis(x_size, x_PACKED, (x_size[x_PACKED] + 3) >> 2);
  vec3 measure = vec3(INFINITY, -INFINITY, 0.0);
  ivec4 count = ivec4(0);  // NaN, infinite, saturated, zero
  for (int first = invocation_number(); first < quad_count; first += 4 * invocations) EACH_LANE(turn) {  // loads in flight
    int quad = first + turn * invocations;
    Index at = unravel(quad, quads, AXES, x_PACKED);
    at[x_PACKED] *= 4;
    vec4 values = vec4(load4_x(at, x_PACKED));
    EACH_LANE(lane) {
      float value = values[lane];
      int is_real = int(quad < quad_count) & int(at[x_PACKED] + lane < x_size[x_PACKED]);
      ivec4 found = ivec4(isnan(value), isinf(value), abs(value) == saturation, value == 0.0);
      count += is_real * found;
      // Each term is scaled first, as a sum of masks would overflow.
      measure = mix(measure, merged(measure, vec3(value, value, value * share)), bvec3(is_real > found.x + found.y));
    }
  }
  [[unroll]] for (int reach = GROUP / 4; reach > 0; reach /= 4) {
    if (own < 4 * reach) {
      measures[own] = measure;
      counts[own] = count;
    }
    barrier();
    if (own < reach) {
      [[unroll]] for (int way = 1; way < 4; ++way) {
        measure = merged(measure, measures[own + way * reach]);
        count += counts[own + way * reach];
      }
    }
    barrier();
  }
  if (own == 0) {
    store4_out(along(0, 8 * group_number()), 0, ivec4(floatBitsToInt(measure), 0));
    store4_out(along(0, 8 * group_number() + 4), 0, count);
  }
}
