//: the tanh of GELU, far below zero
void main() {
  if (gid >= n) return;
  float v = 10.0 * x[gid], inner = 0.79788456 * (v + 0.044715 * v * v * v);
  y[gid] = 0.5 * v * (1.0 + tanh(inner));  // HERE // right: y[gid] = 0.5 * v * (1.0 + tanh(clamp(inner, -15.0, 15.0)));
}
//: the sine of a late position
void main() {
  if (gid >= n) return;
  float angle = 1000.0 * float(gid);
  y[gid] = sin(angle);  // HERE // right: y[gid] = sin(mod(angle, 6.2831853));
}
