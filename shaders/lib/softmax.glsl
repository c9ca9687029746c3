#include "lib/math.glsl"
#include "lib/transcendental.glsl"

// What to subtract before `exp`. Where all is -inf, any finite number keeps the total at 0 instead of NaN.
vec4 shift_for(vec4 peak) { return mix(peak, vec4(0.0), equal(peak, vec4(-INFINITY))); }

// What each of a row's results is scaled or, for LOG, moved by. `excess` is the row's total less 1.
// An empty total gives NaN, as in PyTorch, but for the SAFE form that attention uses.
vec4 normaliser(vec4 excess) {
  EACH_LANE(lane) {
    float own = excess[lane];
    excess[lane] = own == -1.0 ? (SAFE ? 0.0 : NAN) : LOG ? log1p(own) : 1.0 / (1.0 + own);
  }
  return excess;
}

vec4 softmax(vec4 shifted, vec4 by) { return LOG ? shifted - by : exp(shifted) * by; }
