// Functions that stay accurate where GLSL's own promise only an absolute error, or none.
const float PI = 3.14159265;
const float LN2 = 0.693147181;

// log((1 + s) / (1 - s)) for |s| <= 1/3.
float log_ratio(float s) {
  float q = s * s;
  return 2.0 * s * (1.0 + q * (1.0 / 3 + q * (1.0 / 5 + q * (1.0 / 7 + q * (1.0 / 9 + q * (1.0 / 11 + q / 13))))));
}

float logarithm(float a) {
  precise float above_one = a - 1.0;
  float of_positive = mix(mix(log(a), log_ratio(above_one / (a + 1.0)), abs(above_one) < 0.5), a, isinf(a));
  return mix(mix(NAN, of_positive, a > 0.0), -INFINITY, a == 0.0);
}

// GLSL leaves these undefined where IEEE 754 gives NaN or an infinity.
float square_root(float a) { return a < 0.0 ? NAN : sqrt(a); }
float inverse_root(float a) { return a < 0.0 ? NAN : a == 0.0 ? with_sign_of(INFINITY, a) : inversesqrt(a); }

float log1p(float a) { return abs(a) < 0.5 ? log_ratio(a / (2.0 + a)) : logarithm(1.0 + a); }

float expm1(float a) {
  float tail = 1.0 / 24 + a * (1.0 / 120 + a * (1.0 / 720 + a * (1.0 / 5040 + a / 40320)));
  return abs(a) < 0.5 ? a * (1.0 + a * (0.5 + a * (1.0 / 6 + a * tail))) : exp(a) - 1.0;
}

float sigmoid(float a) { return 1.0 / (1.0 + exp(-a)); }
float softplus(float a) { return maximum(a, 0.0) + log1p(exp(-abs(a))); }

float hyperbolic_tan(float a) {
  float t = expm1(-2.0 * abs(a));
  return with_sign_of(t / (t + 2.0), a);
}

float half_exp(float a) {
  precise float root = exp(0.5 * a), result = 0.5 * root * root;  // exp(a) alone would overflow first
  return result;
}

float hyperbolic_cos(float a) { return half_exp(a) + half_exp(-a); }
float hyperbolic_sin(float a) { return abs(a) < 1.0 ? 0.5 * (expm1(a) - expm1(-a)) : half_exp(a) - half_exp(-a); }

float inverse_sinh(float a) {
  float size = abs(a);
  return with_sign_of(size > 1e9 ? logarithm(size) + LN2 : log1p(size + a * a / (1.0 + sqrt(1.0 + a * a))), a);
}

float inverse_cosh(float a) {
  float t = a - 1.0;
  return a < 1.0 ? NAN : a > 1e9 ? logarithm(a) + LN2 : log1p(t + sqrt(t * (t + 2.0)));
}

float inverse_tanh(float a) { return abs(a) > 1.0 ? NAN : with_sign_of(0.5 * log1p(2.0 * abs(a) / (1.0 - abs(a))), a); }

// erfc(z) for z >= 0, as t * exp(p(t) - z^2) with t = 2 / (2 + z). p is a least-squares fit, within 1e-7.
float erfc_tail(float z) {
  float t = 2.0 / (2.0 + z), u = t - 0.5;
  float high = -0.157656489 + u * (0.279261558 + u * (0.108852948 + u * (-0.262107904 + u * (-0.0316066072 + u * 0.148058105))));
  return t * exp(-0.671794061 + u * (1.34528541 + u * (0.18936615 + u * (-0.375058766 + u * high))) - z * z);
}

float erfc(float a) { return a < 0.0 ? 2.0 - erfc_tail(-a) : erfc_tail(a); }

float erf(float a) {
  float q = a * a;
  float near_zero = 1.12837917 * a * (1.0 - q * (1.0 / 3 - q * (0.1 - q * (1.0 / 42 - q * (1.0 / 216 - q / 1320)))));
  return abs(a) < 0.5 ? near_zero : with_sign_of(1.0 - erfc_tail(abs(a)), a);
}

// The binary digits of 1 / (2 pi), after two words of zeros.
const uint TURNS_PER_RADIAN[8] = uint[](0u, 0u, 0x28BE60DBu, 0x9391054Au, 0x7F09D5F4u, 0x7D4D3770u, 0x36D8A566u, 0x4F10E410u);

uint turn_digits(int first) {
  int word = first >> 5, shift = first & 31;
  return TURNS_PER_RADIAN[word] << shift | TURNS_PER_RADIAN[word + 1] >> 1 >> 31 - shift;
}

// Sine and cosine. Whole turns are taken off in integers, which is exact however large the angle.
vec2 sine_cosine(float a) {
  if (!is_finite(a)) return vec2(NAN);
  float rest = abs(a);
  uint quadrant = 0u;
  if (rest > PI / 4) {
    uint bits = floatBitsToUint(rest), mantissa = bits & 0x7FFFFFu | 0x800000u, high, low;
    int first = int(bits >> 23) - 150 + 64;
    umulExtended(mantissa, turn_digits(first + 32), high, low);
    high += mantissa * turn_digits(first);
    quadrant = high + 0x20000000u >> 30;
    rest = (float(int(high << 2 | low >> 30)) + float(low << 2) / 4294967296.0) * (PI / 2 / 4294967296.0);
  }
  float q = rest * rest;
  float sine = rest * (1.0 - q * (1.0 / 6 - q * (1.0 / 120 - q * (1.0 / 5040 - q / 362880))));
  float cosine = 1.0 - q * (0.5 - q * (1.0 / 24 - q * (1.0 / 720 - q * (1.0 / 40320 - q / 3628800))));
  vec2 result = (quadrant & 1u) == 1u ? vec2(cosine, -sine) : vec2(sine, cosine);
  return ((quadrant & 2u) == 2u ? -result : result) * vec2(has_sign_bit(a) ? -1.0 : 1.0, 1.0);
}

// atan2(y, x).
float angle_of(float y, float x) {
  if (isnan(x) || isnan(y)) return NAN;
  float smaller = min(abs(x), abs(y)), larger = max(abs(x), abs(y));
  float t = larger == 0.0 ? 0.0 : smaller == larger ? 1.0 : smaller / larger;
  bool is_steep = t > 0.41421356;
  if (is_steep) t = (t - 1.0) / (t + 1.0);
  float q = t * t, tail = 1.0 / 9 - q * (1.0 / 11 - q * (1.0 / 13 - q * (1.0 / 15 - q / 17)));
  float angle = t * (1.0 - q * (1.0 / 3 - q * (0.2 - q * (1.0 / 7 - q * tail)))) + (is_steep ? PI / 4 : 0.0);
  if (abs(y) > abs(x)) angle = PI / 2 - angle;
  return with_sign_of(has_sign_bit(x) ? PI - angle : angle, y);
}

float other_leg(float a) { return abs(a) > 1.0 ? NAN : sqrt((1.0 - a) * (1.0 + a)); }

float tangent(float a) {
  vec2 both = sine_cosine(a);
  return both.x / both.y;
}
