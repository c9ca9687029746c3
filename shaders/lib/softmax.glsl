// What to subtract before `exp`. Where all is -inf, any finite number keeps the total at 0 instead of NaN.
vec4 shift_for(vec4 peak) { return mix(peak, vec4(0.0), equal(peak, vec4(-INFINITY))); }

// An empty total gives NaN in both forms, as in PyTorch, but for the SAFE form that attention uses.
vec4 softmax(vec4 shifted, vec4 total) {
  total = mix(total, vec4(SAFE ? 1.0 : NAN), equal(total, vec4(0.0)));
  return LOG ? mix(shifted - log(total), total, isnan(total)) : exp(shifted) * (1.0 / total);
}
