// depthwise.glsl for a channels-packed texture. An invocation computes STRIP texels, one below the other, and loads
// each texel and weight once for all of them. The kernel is HEIGHT taps high, and results lie DOWN lines apart.
#include "lib/convolving.glsl"
#include "lib/sliding.glsl"

void main() {
  Index at;
  if (!own_quad_out(at)) return;
  at[1] *= STRIP;
  if (at[1] >= out_size[1]) return;
  Index channel = along(0, at[2]);
  vec4 bias = vec4(0.0), sums[STRIP], weights[HEIGHT];
#ifdef HAS_bias
  bias = load4_bias(channel, 0);
#endif
  EACH(result, STRIP) sums[result] = bias;

  for (int column = 0; column < kernel[0]; ++column) {
    EACH(row, HEIGHT) weights[row] = load4_weight(with_axis(channel, 1, row * kernel[0] + column), 0);
    EACH(line, (STRIP - 1) * DOWN + HEIGHT) {
      Tap found = load_tap(at, with_axis(along(0, column), 1, line));
      EACH(result, STRIP) {
        int row = line - result * DOWN;
        if (row >= 0 && row < HEIGHT) sums[result] += mix(vec4(0.0), found.values, found.is_inside) * weights[row];
      }
    }
  }
  EACH(result, STRIP) {
    if (at[1] + result < out_size[1]) store4_out(plus(at, along(1, result)), out_PACKED, clamped(sums[result]));
  }
}
