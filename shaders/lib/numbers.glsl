#define INFINITY uintBitsToFloat(0x7F800000u)
#define NAN uintBitsToFloat(0x7FC00000u)

// A store to a float16 image rounds toward zero, a bias that adds up over a deep network. What overflows is left to it.
vec4 nearest_half(vec4 quad) {
  uvec4 bits = floatBitsToUint(quad);
  vec4 rounded = uintBitsToFloat(bits + 0xFFFu + (bits >> 13 & 1u) & ~0x1FFFu);
  vec4 subnormal = roundEven(quad * 16777216.0) * (1.0 / 16777216.0);
  rounded = mix(rounded, subnormal, lessThan(abs(quad), vec4(1.0 / 16384.0)));
  return mix(quad, rounded, lessThan(abs(quad), vec4(65520.0)));
}
