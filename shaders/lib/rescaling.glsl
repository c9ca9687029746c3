// From exact sums to real values, and for a result of codes on to those.
#ifdef HAS_sum_scales
out_T4 rescaled(ivec4 sums, vec4 scales, vec4 biases) {
  vec4 real = vec4(sums) * (x_scale * scales) + biases;
  real = mix(max(real, low), real, isnan(real));
#if out_IS_FLOAT
  return real;
#else
  return ivec4(clamp(roundEven(real * inverse_scale) + out_zero, -128.0, 127.0));
#endif
}
#endif
