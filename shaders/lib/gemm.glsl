// `main` for [rows, depth] x [depth, columns] products, in batches. The including shader defines:
//   Row find_row(batch, m)            whatever it takes to read row m of A
//   Quad read_a(row, k)               four along k if A_ALONG_K, else along m; zeros past the depth
//   Quad read_b(batch, k, n)          four along k if B_ALONG_K, else along n; zeros past the depth
//   void write(batch, m, n, sums)     four along m if WRITES_ALONG_M, else along n
//
// Each invocation keeps QUADS_M x QUADS_N blocks of 4 x 4 sums, a whole row of invocations apart.
//
// A small result would leave most of a GPU idle, so the depth is shared out too: among the SLICES of a group, and
// among `splits` groups. Those leave `partials`, which a second dispatch adds up as `parts`. A driver that ends
// long loops gets splits too.
const int PLANE = THREADS_M * THREADS_N;
const bool IS_FLAT = int(gl_WorkGroupSize.x) != THREADS_N;  // the whole plane lies along x
const int CELLS = 4 * QUADS_M * QUADS_N;  // an invocation's quads of sums
#define OWN_IN_PLANE int(gl_LocalInvocationID.y * gl_WorkGroupSize.x + gl_LocalInvocationID.x)
#define OWN_M (IS_FLAT ? OWN_IN_PLANE / THREADS_N : int(gl_LocalInvocationID.y))
#define OWN_N (IS_FLAT ? OWN_IN_PLANE % THREADS_N : int(gl_LocalInvocationID.x))
#define OWN_SLICE int(gl_LocalInvocationID.z)

Index partial_at(Tile tile, int split, int cell) {
  return with_axis(along(1, split), 0, 4 * ((tile.number * CELLS + cell) * PLANE + OWN_IN_PLANE));
}

void finish(Tile tile, int cell, Quad sums) {
#ifdef HAS_partials
  store4_partials(partial_at(tile, group_number() % splits, cell), 0, sums);
#else
  int block = cell / 4, line = cell % 4;
  int m = tile.m + 4 * (block / QUADS_N * THREADS_M + OWN_M) + (WRITES_ALONG_M ? 0 : line);
  int n = tile.n + 4 * (block % QUADS_N * THREADS_N + OWN_N) + (WRITES_ALONG_M ? line : 0);
  if (m < rows && n < columns) write(tile.batch, m, n, sums);
#endif
}

// `sums` has a column for each m.
Square lines_of(Square sums) { return WRITES_ALONG_M ? transposed(sums) : sums; }

// This group's tile, and the part of the depth that it sums.
Tile own_tile(out int begin, out int end) {
#ifdef HAS_partials
  begin = group_number() % splits * split_depth, end = min(begin + split_depth, depth);
  return find_tile(group_number() / splits);
#else
  begin = 0, end = depth;
  return find_tile(group_number());
#endif
}

#ifdef HAS_parts
void main() {
  Tile tile = find_tile(group_number() / CELLS);
  int cell = group_number() % CELLS;
  Quad sums = Quad(0);
  for (int first = 0; first < splits; first += 8) EACH(later, 8) {
    if (first + later < splits) sums += load4_parts(partial_at(tile, first + later, cell), 0);
  }
  finish(tile, cell, sums);
}
#elif defined(DIRECT)
#include "lib/gemm_direct.glsl"
#else
#include "lib/gemm_shared.glsl"
#endif
