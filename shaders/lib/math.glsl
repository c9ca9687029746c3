// Scalar functions that keep PyTorch's answers where GLSL's own are undefined or coarse.

float minimum(float a, float b) { return mix(mix(min(a, b), b, isnan(b)), a, isnan(a)); }
float maximum(float a, float b) { return mix(mix(max(a, b), b, isnan(b)), a, isnan(a)); }
int minimum(int a, int b) { return min(a, b); }
int maximum(int a, int b) { return max(a, b); }

bool is_finite(float a) { return (floatBitsToUint(a) & 0x7F800000u) != 0x7F800000u; }
bool has_sign_bit(float a) { return floatBitsToInt(a) < 0; }
float with_sign_of(float magnitude, float a) {
  return uintBitsToFloat(floatBitsToUint(abs(magnitude)) | floatBitsToUint(a) & 0x80000000u);
}

// The nearest float with `digits` bits after the point, whose steps are never finer than those at `smallest_normal`.
float nearest_float(float a, int digits, float smallest_normal) {
  if (!is_finite(a)) return a;
  uint bits = floatBitsToUint(a), last = 1u << 23 - digits;
  float step = ldexp(smallest_normal, -digits);
  if (abs(a) < smallest_normal) return with_sign_of(roundEven(a / step) * step, a);
  return uintBitsToFloat(bits + (last >> 1) - 1u + uint((bits & last) != 0u) & ~(last - 1u));
}

// The size of `a` as a power of two from 2^-127, which is subnormal. It rounds up if adding `carry` reaches the exponent.
float power_of_two(float a, uint carry) {
  uint bits = floatBitsToUint(a) & 0x7FFFFFFFu;
  if (bits >= 0x00800000u) return is_finite(a) ? uintBitsToFloat(bits + carry & 0x7F800000u) : abs(a);
  return uintBitsToFloat(2u * bits + carry >= 0x01000000u ? 0x00800000u : 0x00400000u);
}

// a - q * b with the product unrounded. `fma` need not be fused, but products of 12-bit halves are exact anywhere.
float residual(float a, float q, float b) {
  float q_high = uintBitsToFloat(floatBitsToUint(q) & 0xFFFFF000u);
  float b_high = uintBitsToFloat(floatBitsToUint(b) & 0xFFFFF000u);
  precise float q_low = q - q_high, b_low = b - b_high;
  precise float rest = a - q_high * b_high - q_high * b_low - q_low * b_high - q_low * b_low;
  return rest;
}

// Rounded to nearest. A GPU's own quotient may be 2.5 steps off, and so 21 / 7 may truncate to 2.
float divide(float a, float b) {
  if (abs(b) > 1e37) a *= 0.125, b *= 0.125;  // a GPU multiplies by 1 / b, which would be flushed to zero
  float q = a / b;
  precise float mended = q + residual(a, q, b) / b;
  return is_finite(mended) && q != 0.0 ? mended : q;
}

float divide_floor(float a, float b) {
  if (b == 0.0) return a / b;
  if (!is_finite(a) || isnan(b)) return NAN;
  if (isinf(b)) return a != 0.0 && (a < 0.0) != (b < 0.0) ? -1.0 : 0.0;
  float q = floor(divide(a, b));
  float rest = residual(a, q, b);  // the quotient may have been rounded up to a whole number
  return (b < 0.0 ? rest > 0.0 : rest < 0.0) ? q - 1.0 : q;
}

// GLSL leaves % undefined for negative operands, so signs are handled apart.
int divide_trunc(int a, int b) {
  int magnitude = int(uint(abs(a)) / uint(abs(b)));
  return (a < 0) != (b < 0) ? -magnitude : magnitude;
}

int divide_floor(int a, int b) {
  int q = divide_trunc(a, b);
  return (a < 0) != (b < 0) && q * b != a ? q - 1 : q;
}

#define BY_SQUARING(T, base, exponent, bits)          \
  T product = T(1);                                   \
  [[unroll]] for (int bit = 0; bit < bits; ++bit) {   \
    if ((exponent >> bit & 1) == 1) product *= base;  \
    base *= base;                                     \
  }

float power(float a, float b) {
  if (a == 1.0 || b == 0.0) return 1.0;
  if (isnan(a) || isnan(b)) return NAN;
  bool whole = b == trunc(b);
  if (whole && b > 0.0 && b < 32.0) {
    BY_SQUARING(float, a, int(b), 5)
    return product;
  }
  if (a < 0.0 && !whole && is_finite(a)) return NAN;
  float size = abs(a);
  bool is_extreme = size == 0.0 || isinf(size) || isinf(b);
  float magnitude = size == 1.0 ? 1.0 : !is_extreme ? pow(size, b) : (size > 1.0) == (b > 0.0) ? INFINITY : 0.0;
  bool odd = whole && b * 0.5 != trunc(b * 0.5);
  return odd ? with_sign_of(magnitude, a) : magnitude;
}

int power(int a, int b) {
  if (b < 0) return a == 1 ? 1 : a == -1 ? 1 - 2 * (b & 1) : 0;
  BY_SQUARING(int, a, b, 31)
  return product;
}

// The remainder with the sign of `a`. Each round takes off the 24 bits of the quotient that a float can hold.
float remainder_trunc(float a, float b) {
  if (b == 0.0 || !is_finite(a) || isnan(b)) return NAN;
  float rest = abs(a), size = abs(b);
  for (int turn = 0; turn < 8 && abs(rest) >= size; ++turn) rest = residual(rest, trunc(divide(rest, size)), size);
  return with_sign_of(rest < 0.0 ? rest + size : rest, a);
}

int remainder_trunc(int a, int b) { return a - divide_trunc(a, b) * b; }
int remainder_floor(int a, int b) { return a - divide_floor(a, b) * b; }

float remainder_floor(float a, float b) {
  float rest = remainder_trunc(a, b);
  return rest != 0.0 && (rest < 0.0) != (b < 0.0) ? rest + b : rest;
}
