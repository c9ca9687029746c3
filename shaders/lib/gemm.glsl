// `main` for [rows, depth] x [depth, columns] products, in batches. The including shader defines:
//   Row find_row(batch, m)            whatever it takes to read row m of A
//   vec4 read_a(row, k)               four along k if A_ALONG_K, else along m; zeros past the depth
//   vec4 read_b(batch, k, n)          four along k if B_ALONG_K, else along n; zeros past the depth
//   void write(batch, m, n, sums)     four along m if WRITES_ALONG_M, else along n
//
// A group steps through the depth TILE_K at a time in shared memory, while it fetches the next step into registers.
// Each invocation keeps QUADS_M x QUADS_N blocks of 4 x 4 sums, a whole row of invocations apart.
//
// A small result would leave most of a GPU idle, so the depth is shared out too: among the SLICES of a group, and
// among `splits` groups. Those leave `partials`, which a second dispatch adds up as `parts`.
#define EACH(name, count) [[unroll]] for (int name = 0; name < count; ++name)

const int PLANE = THREADS_M * THREADS_N;
const int CELLS = 4 * QUADS_M * QUADS_N;  // an invocation's quads of sums
#define OWN_M int(gl_LocalInvocationID.y)
#define OWN_N int(gl_LocalInvocationID.x)
#define OWN_SLICE int(gl_LocalInvocationID.z)
#define OWN_IN_PLANE (OWN_M * THREADS_N + OWN_N)

Index partial_at(Tile tile, int split, int cell) {
  return with_axis(along(1, split), 0, 4 * ((tile.number * CELLS + cell) * PLANE + OWN_IN_PLANE));
}

void finish(Tile tile, int cell, vec4 sums) {
#ifdef HAS_partials
  store4_partials(partial_at(tile, group_number() % splits, cell), 0, sums);
#else
  int block = cell / 4, line = cell % 4;
  int m = tile.m + 4 * (block / QUADS_N * THREADS_M + OWN_M) + (WRITES_ALONG_M ? 0 : line);
  int n = tile.n + 4 * (block % QUADS_N * THREADS_N + OWN_N) + (WRITES_ALONG_M ? line : 0);
  if (m < rows && n < columns) write(tile.batch, m, n, sums);
#endif
}

#ifdef HAS_parts
void main() {
  Tile tile = find_tile(group_number() / CELLS);
  int cell = group_number() % CELLS;
  vec4 sums = vec4(0.0);
  for (int first = 0; first < splits; first += 8) EACH(later, 8) {
    if (first + later < splits) sums += load4_parts(partial_at(tile, first + later, cell), 0);
  }
  finish(tile, cell, sums);
}
#else
const int SLICES = int(gl_WorkGroupSize.z);
const int THREADS = PLANE * SLICES;
const int QUADS_K = TILE_K / 4;
const int SLICE_K = TILE_K / SLICES;
const int A_FETCHES = (TILE_M * QUADS_K + THREADS - 1) / THREADS;
const int B_FETCHES = (TILE_N * QUADS_K + THREADS - 1) / THREADS;
const int RUN = QUADS_K < 8 ? QUADS_K : 8;  // quads along k that neighbours fetch: a cache line

// Where line k of a tile starts. A spare quad after every four lines puts a run's writes in different banks.
#define LINE(k, across) ((k) * (across / 4) + ((k) >> 2))
const int B_START = LINE(TILE_K, TILE_M);
const int TILE_QUADS = B_START + LINE(TILE_K, TILE_N);
const int SUM_QUADS = SLICES > 1 ? THREADS * CELLS : 0;

// The tiles of A and B, and at the end the slices' sums.
shared vec4 board[TILE_QUADS > SUM_QUADS ? TILE_QUADS : SUM_QUADS];

// Where one fetch of this invocation starts in a tile `across` wide, as (m or n, k).
ivec2 fetched_at(int fetch, int across, bool along_k, bool k_is_nearest) {
  int slot = min(fetch * THREADS + int(gl_LocalInvocationIndex), across * QUADS_K - 1);
  if (!along_k) return ivec2(slot % (across / 4) * 4, slot / (across / 4));
  int run = k_is_nearest ? RUN : 1;
  return ivec2(slot / run % across, (slot / (run * across) * run + slot % run) * 4);
}

ivec2 a_fetch(int fetch) { return fetched_at(fetch, TILE_M, A_ALONG_K, A_ROWS_ARE_RUNS); }
ivec2 b_fetch(int fetch) { return fetched_at(fetch, TILE_N, B_ALONG_K, true); }

void share(int start, int across, ivec2 at, bool along_k, vec4 quad) {
  int first = start + LINE(at.y, across) + (at.x >> 2);
  if (along_k) EACH_LANE(lane) board[first + LINE(lane, across)][at.x & 3] = quad[lane];
  else board[first] = quad;
}

void main() {
#ifdef HAS_partials
  Tile tile = find_tile(group_number() / splits);
  int begin = group_number() % splits * split_depth, end = min(begin + split_depth, depth);
#else
  Tile tile = find_tile(group_number());
  int begin = 0, end = depth;
#endif
  Row a_rows[A_FETCHES];
  vec4 a_next[A_FETCHES], b_next[B_FETCHES];
  EACH(i, A_FETCHES) a_rows[i] = find_row(tile.batch, tile.m + a_fetch(i).x);
  int own_a = LINE(OWN_SLICE * SLICE_K, TILE_M) + OWN_M, own_b = B_START + LINE(OWN_SLICE * SLICE_K, TILE_N) + OWN_N;
  mat4 sums[QUADS_M * QUADS_N];  // a column for each m
  EACH(block, QUADS_M * QUADS_N) sums[block] = mat4(0.0);

  for (int next = begin;; next += TILE_K) {
    if (next < end) {
      EACH(i, A_FETCHES) a_next[i] = read_a(a_rows[i], next + a_fetch(i).y);
      EACH(i, B_FETCHES) b_next[i] = read_b(tile.batch, next + b_fetch(i).y, tile.n + b_fetch(i).x);
    }
    if (next > begin) {
      for (int first = 0; first < SLICE_K; first += UNROLLED) EACH(later, UNROLLED) {
        int k = first + later;
        vec4 a[QUADS_M], b[QUADS_N];
        EACH(i, QUADS_M) a[i] = board[own_a + LINE(k, TILE_M) + i * THREADS_M];
        EACH(j, QUADS_N) b[j] = board[own_b + LINE(k, TILE_N) + j * THREADS_N];
        EACH(i, QUADS_M) EACH(j, QUADS_N) EACH_LANE(m) sums[i * QUADS_N + j][m] += a[i][m] * b[j];
      }
    }
    if (next >= end) break;
    barrier();
    EACH(i, A_FETCHES) share(0, TILE_M, a_fetch(i), A_ALONG_K, a_next[i]);
    EACH(i, B_FETCHES) share(B_START, TILE_N, b_fetch(i), B_ALONG_K, b_next[i]);
    barrier();
  }

  if (SLICES > 1) barrier();
  EACH(block, QUADS_M * QUADS_N) {
    mat4 lines = WRITES_ALONG_M ? transpose(sums[block]) : sums[block];
    EACH_LANE(line) {
      if (SLICES == 1) finish(tile, 4 * block + line, lines[line]);
      else board[((4 * block + line) * SLICES + OWN_SLICE) * PLANE + OWN_IN_PLANE] = lines[line];
    }
  }
  if (SLICES == 1) return;
  barrier();
  EACH(turn, (CELLS + SLICES - 1) / SLICES) {
    int cell = turn * SLICES + OWN_SLICE;
    if (cell >= CELLS) return;
    vec4 total = vec4(0.0);
    EACH(slice, SLICES) total += board[(cell * SLICES + slice) * PLANE + OWN_IN_PLANE];
    finish(tile, cell, total);
  }
}
#endif
