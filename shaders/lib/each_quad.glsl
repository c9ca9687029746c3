// `main` for a shader that defines `compute4`: the four results from `at` along the output's packed axis.
void main() {
  Index at;
  if (own_quad_out(at)) store4_out(at, out_PACKED, out_T4(compute4(at)));
}
