// The optional weight and bias of a norm, which broadcast against the result.
vec4 affine(vec4 normalised, Index at, int axis) {
#ifdef HAS_weight
  normalised *= load4_weight(at, axis);
#endif
#ifdef HAS_bias
  normalised += load4_bias(at, axis);
#endif
  return normalised;
}
