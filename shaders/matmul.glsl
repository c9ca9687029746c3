// alpha * a @ b + beta * bias, over broadcast batches. A_K and B_K are each operand's axis along the depth: 0 or 1.
// IN_INTEGERS it is (a - a_zero) @ (b - b_zero).
#include "lib/tile.glsl"

#define Row Index

Index matrix_at(int batch, int axis, int position) {
  return with_axis(unravel(batch, result_size, BATCH_AXES, 0), axis, position);
}

Quad within_depth(Quad quad, int k, bool along_k) {
  return mix(Quad(0), quad, lessThan(k + (along_k ? LANES : ivec4(0)), ivec4(depth)));
}

#ifdef HAS_a
Row find_row(int batch, int m) { return matrix_at(batch, 1 - A_K, m); }

Quad read_a(Row row, int k) {
  Index at = with_axis(row, A_K, k);
  int axis = A_ALONG_K ? A_K : 1 - A_K;
  Quad quad = load4_a(at, axis);
#ifdef HAS_a_zero
  quad -= load4_a_zero(at, axis);
#endif
  return within_depth(quad, k, A_ALONG_K);
}

Quad read_b(int batch, int k, int n) {
  Index at = with_axis(matrix_at(batch, 1 - B_K, n), B_K, k);
  int axis = B_ALONG_K ? B_K : 1 - B_K;
  Quad quad = load4_b(at, axis);
#ifdef HAS_b_zero
  quad -= load4_b_zero(at, axis);
#endif
  return within_depth(quad, k, B_ALONG_K);
}
#endif

#ifdef HAS_out
void write(int batch, int m, int n, Quad sums) {
  Index at = with_axis(matrix_at(batch, 0, n), 1, m);
  int axis = WRITES_ALONG_M ? 1 : 0;
#ifndef IN_INTEGERS
  sums *= alpha;
#endif
#ifdef HAS_bias
  sums += beta * load4_bias(at, axis);
#endif
  store4_out(at, axis, sums);
}
#endif

#include "lib/gemm.glsl"
