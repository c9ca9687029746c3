// A bfloat16 is stored as the upper 16 bits of a float.
float float_of_bfloat16(uint bits) { return uintBitsToFloat(bits << 16); }
vec4 vec4_of_bfloat16(uvec4 bits) { return uintBitsToFloat(bits << 16); }
vec4 vec4_of_bfloat16(uint bits) { return vec4(float_of_bfloat16(bits)); }

// Ties go to even. The carry of a NaN's digits could make it an infinity or a zero.
uvec4 to_bfloat16(vec4 quad) {
  uvec4 bits = floatBitsToUint(quad);
  return mix(bits + 0x7FFFu + (bits >> 16 & 1u) >> 16, uvec4(0x7FC0u), isnan(quad));
}
uint to_bfloat16(float a) { return to_bfloat16(vec4(a)).x; }
