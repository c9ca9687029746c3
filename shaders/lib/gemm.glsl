// `main` for [rows, depth] x [depth, columns] products, in batches. The including shader defines:
//   Row find_row(batch, m)            whatever it takes to read row m of A
//   vec4 read_a(row, k)               four along k if A_ALONG_K, else along m; zeros past the depth
//   vec4 read_b(batch, k, n)          four along k if B_ALONG_K, else along n; zeros past the depth
//   void write(batch, m, n, sums)     four along m if WRITES_ALONG_M, else along n
//
// A group steps through the depth TILE_K at a time in shared memory, while it fetches the next step into registers.
// Each invocation keeps QUADS_M x QUADS_N blocks of 4 x 4 sums, a whole row of invocations apart.
const int QUADS_K = TILE_K / 4;
const int A_FETCHES = (TILE_M * QUADS_K + THREADS - 1) / THREADS;
const int B_FETCHES = (TILE_N * QUADS_K + THREADS - 1) / THREADS;
const int A_PITCH = TILE_M / 4 + 1;  // the odd quad keeps a column's writes in different banks
const int B_PITCH = TILE_N / 4 + 1;

shared vec4 a_tile[TILE_K * A_PITCH];
shared vec4 b_tile[TILE_K * B_PITCH];

#define EACH(name, count) [[unroll]] for (int name = 0; name < count; ++name)

// Where one fetch of this invocation starts in a tile `across` wide, as (m or n, k).
ivec2 fetched_at(int fetch, int across, bool along_k, bool k_is_nearest) {
  int slot = min(fetch * THREADS + int(gl_LocalInvocationIndex), across * QUADS_K - 1);
  if (!along_k) return ivec2(slot % (across / 4) * 4, slot / (across / 4));
  return k_is_nearest ? ivec2(slot / QUADS_K, slot % QUADS_K * 4) : ivec2(slot % across, slot / across * 4);
}

ivec2 a_fetch(int fetch) { return fetched_at(fetch, TILE_M, A_ALONG_K, A_ROWS_ARE_RUNS); }
ivec2 b_fetch(int fetch) { return fetched_at(fetch, TILE_N, B_ALONG_K, true); }

#define SHARE(tile, pitch, at, along_k, quad)                                         \
  if (along_k) EACH_LANE(lane) tile[(at.y + lane) * pitch + at.x / 4][at.x & 3] = quad[lane]; \
  else tile[at.y * pitch + at.x / 4] = quad;

void main() {
  Tile tile = find_tile();
  int own_m = int(gl_LocalInvocationID.y), own_n = int(gl_LocalInvocationID.x);
  Row a_rows[A_FETCHES];
  vec4 a_next[A_FETCHES], b_next[B_FETCHES];
  EACH(i, A_FETCHES) a_rows[i] = find_row(tile.batch, tile.m + a_fetch(i).x);
  mat4 sums[QUADS_M * QUADS_N];  // a column for each m
  EACH(block, QUADS_M * QUADS_N) sums[block] = mat4(0.0);

  for (int next = 0;; next += TILE_K) {
    if (next < depth) {
      EACH(i, A_FETCHES) a_next[i] = read_a(a_rows[i], next + a_fetch(i).y);
      EACH(i, B_FETCHES) b_next[i] = read_b(tile.batch, next + b_fetch(i).y, tile.n + b_fetch(i).x);
    }
    if (next > 0) {
      for (int first = 0; first < TILE_K; first += UNROLLED) EACH(later, UNROLLED) {
        int k = first + later;
        vec4 a[QUADS_M], b[QUADS_N];
        EACH(i, QUADS_M) a[i] = a_tile[k * A_PITCH + i * THREADS_M + own_m];
        EACH(j, QUADS_N) b[j] = b_tile[k * B_PITCH + j * THREADS_N + own_n];
        EACH(i, QUADS_M) EACH(j, QUADS_N) EACH_LANE(m) sums[i * QUADS_N + j][m] += a[i][m] * b[j];
      }
    }
    if (next >= depth) break;
    barrier();
    EACH(i, A_FETCHES) { SHARE(a_tile, A_PITCH, a_fetch(i), A_ALONG_K, a_next[i]) }
    EACH(i, B_FETCHES) { SHARE(b_tile, B_PITCH, b_fetch(i), B_ALONG_K, b_next[i]) }
    barrier();
  }

  EACH(i, QUADS_M) EACH(j, QUADS_N) {
    mat4 block = WRITES_ALONG_M ? transpose(sums[i * QUADS_N + j]) : sums[i * QUADS_N + j];
    EACH_LANE(line) {
      int m = tile.m + 4 * (i * THREADS_M + own_m) + (WRITES_ALONG_M ? 0 : line);
      int n = tile.n + 4 * (j * THREADS_N + own_n) + (WRITES_ALONG_M ? line : 0);
      if (m < rows && n < columns) write(tile.batch, m, n, block[line]);
    }
  }
}
