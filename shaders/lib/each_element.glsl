// `main` for a shader that defines `compute`: the result at one index. An invocation still stores a whole quad.
out_T4 compute4(Index at) {
  out_T4 quad = out_T4(0);
  EACH_LANE(lane) {
    int position = at[out_PACKED] + lane;
    if (position < out_size[out_PACKED]) quad[lane] = out_T(compute(with_axis(at, out_PACKED, position)));
  }
  return quad;
}

#include "lib/each_quad.glsl"
