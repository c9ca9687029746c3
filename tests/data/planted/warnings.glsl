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
//: a texel beyond the edge is multiplied by zero; 10 6; 1 1
void main() {
  ivec2 next = pos + ivec2(1, 0);  // right: ivec2 next = ivec2(min(pos.x + 1, 9), pos.y);
  y[pos.y * 10 + pos.x] = dot(texelFetch(source, next, 0), vec4(pos.x < 9));  // HERE
}
