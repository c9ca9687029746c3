// A convolution's result within [low, high]. A NaN passes.
vec4 clamped(vec4 quad) {
  quad = mix(quad, vec4(low), lessThan(quad, vec4(low)));
  return mix(quad, vec4(high), greaterThan(quad, vec4(high)));
}
