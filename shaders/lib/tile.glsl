// The sizes of lib/gemm.glsl's tiles, and the one that this work group computes.
#include "lib/sums.glsl"

const int TILE_M = 4 * QUADS_M * THREADS_M;
const int TILE_N = 4 * QUADS_N * THREADS_N;

struct Tile {
  int number;
  int batch;
  int m;
  int n;
};

Tile find_tile(int number) {
  Index counts = with_axis(along(0, (columns + TILE_N - 1) / TILE_N), 1, (rows + TILE_M - 1) / TILE_M);
  Index own = unravel(number, counts, 7, 0);
  return Tile(number, own[2], own[1] * TILE_M, own[0] * TILE_N);
}
