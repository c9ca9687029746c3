// Mean and variance, from sums of deviations from a `centre`: a first, rounded estimate of the mean.
// The mean stays in two parts, centre + correction, so a mean that dwarfs the deviation costs no precision.
struct Moments {
  vec4 correction;
  vec4 variance;
  vec4 rstd;
};

Moments moments_of(vec4 count, vec4 sum, vec4 squares) {
  vec4 correction = sum / max(count, 1.0);
  vec4 variance = squares / count - correction * correction;
  variance = mix(mix(max(variance, 0.0), vec4(NAN), isnan(variance)), vec4(NAN), equal(count, vec4(0.0)));
  return Moments(correction, variance, inversesqrt(variance + eps));
}
