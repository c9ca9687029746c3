// A convolution's result within [low, high]. A NaN passes.
vec4 clamped(vec4 quad) { return mix(clamp(quad, low, high), quad, isnan(quad)); }
