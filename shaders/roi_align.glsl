// For each bin of each region of x [n, c, h, w]: the mean of bilinear samples, or the largest of their terms.
#include "lib/alarm.glsl"

float compute(Index at) {
  vec4 corners = load4_regions(along(1, at[3]), 0) * scale - (HALF_PIXEL ? 0.5 : 0.0);
  vec2 size = vec2(x_size.xy), extent = corners.zw - corners.xy;
  vec2 bin = (HALF_PIXEL ? extent : max(extent, 1.0)) / vec2(out_size.xy);
  int member = load_members(along(0, at[3]));
  if (uint(member) >= uint(x_size[3]) || samples <= 0 && !all(lessThanEqual(bin, vec2(MOST_SAMPLES)))) {
    raise_alarm(member);
    return 0.0;
  }
  ivec2 counts = samples > 0 ? ivec2(samples) : ivec2(ceil(max(bin, 0.0)));
  float total = 0.0, peak = -INFINITY;
  for (int number = 0; number < counts.x * counts.y; ++number) {
    vec2 within = (vec2(number % counts.x, number / counts.x) + 0.5) / vec2(counts);
    vec2 point = corners.xy + bin * (vec2(at.xy) + within);
    float is_inside = float(all(greaterThanEqual(point, vec2(-1.0))) && all(lessThanEqual(point, size)));
    point = clamp(point, vec2(0.0), size - 1.0);
    EACH(tap, 4) {
      ivec2 side = ivec2(tap % 2, tap / 2);
      vec2 weight = mix(1.0 - fract(point), fract(point), bvec2(side));
      float term = load_x(Index(ivec2(point) + side, at[2], member)) * (weight.x * weight.y * is_inside);
      total += term, peak = max(peak, term);
    }
  }
  return counts.x * counts.y == 0 ? 0.0 : LARGEST ? peak : total / float(counts.x * counts.y);
}

#include "lib/each_element.glsl"
