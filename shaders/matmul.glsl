// alpha * a @ b + beta * bias, over broadcast batches. A_K and B_K are each operand's axis along the depth: 0 or 1.
#include "lib/tile.glsl"

#define Row Index

Index matrix_at(int batch, int axis, int position) {
  return with_axis(unravel(batch, result_size, BATCH_AXES, 0), axis, position);
}

vec4 within_depth(vec4 quad, int k, bool along_k) {
  return mix(vec4(0.0), quad, lessThan(k + (along_k ? LANES : ivec4(0)), ivec4(depth)));
}

#ifdef HAS_a
Row find_row(int batch, int m) { return matrix_at(batch, 1 - A_K, m); }

vec4 read_a(Row row, int k) {
  return within_depth(load4_a(with_axis(row, A_K, k), A_ALONG_K ? A_K : 1 - A_K), k, A_ALONG_K);
}

vec4 read_b(int batch, int k, int n) {
  return within_depth(load4_b(with_axis(matrix_at(batch, 1 - B_K, n), B_K, k), B_ALONG_K ? B_K : 1 - B_K), k, B_ALONG_K);
}
#endif

#ifdef HAS_out
void write(int batch, int m, int n, vec4 sums) {
  Index at = with_axis(matrix_at(batch, 0, n), 1, m);
  int axis = WRITES_ALONG_M ? 1 : 0;
  sums *= alpha;
#ifdef HAS_bias
  sums += beta * load4_bias(at, axis);
#endif
  store4_out(at, axis, sums);
}
#endif

#include "lib/gemm.glsl"
