// For each bin of each region (image, x, y, x, y) of x [n, c, h, w]: the largest of its pixels.
#include "lib/alarm.glsl"
#include "lib/math.glsl"

float compute(Index at) {
  float member = load_regions(along(1, at[3]));
  if (!(member >= 0.0 && member < float(x_size[3]))) raise_alarm(0);
  vec4 scaled = window4_regions(Index(1, at[3], 0, 0), 0) * scale;
  ivec4 corners = ivec4(scaled + 0.5 * sign(scaled));
  ivec2 extent = max(corners.zw - corners.xy + 1, 1), bins = out_size.xy;
  ivec2 first = max(corners.xy + at.xy * extent / bins, 0);
  ivec2 end = min(corners.xy + ((at.xy + 1) * extent + bins - 1) / bins, x_size.xy);
  float peak = -INFINITY;
  for (int row = first.y; row < end.y; ++row) {
    for (int column = first.x; column < end.x; ++column) peak = maximum(peak, load_x(Index(column, row, at[2], member)));
  }
  return all(lessThan(first, end)) ? peak : 0.0;
}

#include "lib/each_element.glsl"
