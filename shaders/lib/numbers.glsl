#define INFINITY uintBitsToFloat(0x7F800000u)
#define NAN uintBitsToFloat(0x7FC00000u)

// A store to a float16 image rounds toward zero, a bias that adds up over a deep network. What overflows is left to it.
vec4 nearest_half(vec4 quad) {
  uvec4 bits = floatBitsToUint(quad);
  // The last bit of this number is worth one step of float16 there, subnormals included, so adding it rounds.
  vec4 large = uintBitsToFloat(max(bits & 0x7F800000u, 0x38800000u) + (13u << 23));
  precise vec4 size = abs(quad) + large - large;
  vec4 rounded = uintBitsToFloat(floatBitsToUint(size) | bits & 0x80000000u);
  return mix(quad, rounded, lessThan(abs(quad), vec4(65520.0)));
}
