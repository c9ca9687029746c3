// Fold the TERM of each element `a` of a row.
T4 terms_at(Index at) {
  x_T4 quad = load4_x(at, VECTOR_AXIS);
  T4 terms;
  EACH_LANE(lane) {
    x_T a = quad[lane];
    terms[lane] = T(TERM);
  }
  return terms;
}

#include "lib/fold.glsl"
