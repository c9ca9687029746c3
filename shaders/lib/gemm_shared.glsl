// For GPUs. A group steps through the depth TILE_K at a time in shared memory, while it fetches the next step into
// registers.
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
shared Quad staged[TILE_QUADS > SUM_QUADS ? TILE_QUADS : SUM_QUADS];

// Where one fetch of this invocation starts in a tile `across` wide, as (m or n, k).
ivec2 fetched_at(int fetch, int across, bool along_k, bool k_is_nearest) {
  int slot = min(fetch * THREADS + int(gl_LocalInvocationIndex), across * QUADS_K - 1);
  if (!along_k) return ivec2(slot % (across / 4) * 4, slot / (across / 4));
  int run = k_is_nearest ? RUN : 1;
  return ivec2(slot / run % across, (slot / (run * across) * run + slot % run) * 4);
}

ivec2 a_fetch(int fetch) { return fetched_at(fetch, TILE_M, A_ALONG_K, A_ROWS_ARE_RUNS); }
ivec2 b_fetch(int fetch) { return fetched_at(fetch, TILE_N, B_ALONG_K, true); }

void share(int start, int across, ivec2 at, bool along_k, Quad quad) {
  int first = start + LINE(at.y, across) + (at.x >> 2);
  if (along_k) EACH_LANE(lane) staged[first + LINE(lane, across)][at.x & 3] = quad[lane];
  else staged[first] = quad;
}

void main() {
  int begin, end;
  Tile tile = own_tile(begin, end);
  Row a_rows[A_FETCHES];
  Quad a_next[A_FETCHES], b_next[B_FETCHES];
  EACH(i, A_FETCHES) a_rows[i] = find_row(tile.batch, tile.m + a_fetch(i).x);
  int own_a = LINE(OWN_SLICE * SLICE_K, TILE_M) + OWN_M, own_b = B_START + LINE(OWN_SLICE * SLICE_K, TILE_N) + OWN_N;
  Square sums[QUADS_M * QUADS_N];
  EACH(block, QUADS_M * QUADS_N) sums[block] = NO_SUMS;

  for (int next = begin;; next += TILE_K) {
    if (next < end) {
      EACH(i, A_FETCHES) a_next[i] = read_a(a_rows[i], next + a_fetch(i).y);
      EACH(i, B_FETCHES) b_next[i] = read_b(tile.batch, next + b_fetch(i).y, tile.n + b_fetch(i).x);
    }
    if (next > begin) {
      EACH(k, SLICE_K) {
        Quad a[QUADS_M], b[QUADS_N];
        EACH(i, QUADS_M) a[i] = staged[own_a + LINE(k, TILE_M) + i * THREADS_M];
        EACH(j, QUADS_N) b[j] = staged[own_b + LINE(k, TILE_N) + j * THREADS_N];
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
    Square lines = lines_of(sums[block]);
    EACH_LANE(line) {
      if (SLICES == 1) finish(tile, 4 * block + line, lines[line]);
      else staged[((4 * block + line) * SLICES + OWN_SLICE) * PLANE + OWN_IN_PLANE] = lines[line];
    }
  }
  if (SLICES == 1) return;
  barrier();
  EACH(turn, (CELLS + SLICES - 1) / SLICES) {
    int cell = turn * SLICES + OWN_SLICE;
    if (cell >= CELLS) return;
    Quad total = Quad(0);
    EACH(slice, SLICES) total += staged[(cell * SLICES + slice) * PLANE + OWN_IN_PLANE];
    finish(tile, cell, total);
  }
}
