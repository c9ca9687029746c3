// Work groups that reduce rows. A row is all the elements that differ only along the axes in the mask REDUCED.
//
// Quads run along VECTOR_AXIS. If that axis is reduced, a quad's lanes belong to one row; otherwise they are four rows.
// Local y picks the row, and local x and z the worker. A worker takes ITEMS quads; all workers together take a chunk.
// If IS_FULL, every lane of every item is an element.
const int WORKERS_X = int(gl_WorkGroupSize.x);
const int ROWS = int(gl_WorkGroupSize.y);
const int WORKERS = WORKERS_X * int(gl_WorkGroupSize.z);
const bool LANES_SHARE_ROW = (REDUCED >> VECTOR_AXIS & 1) == 1;
const int ROWS_IN_QUAD = LANES_SHARE_ROW ? 1 : 4;

#define EACH_ITEM(item) EACH(item, ITEMS)

struct Worker {
  int number;
  int chunk;
  bool has_row;  // the last group may have rows to spare, which must still reach every barrier
  Index row;     // the row's first element
};

Worker find_worker() {
  Worker worker;
  worker.number = int(gl_LocalInvocationID.z) * WORKERS_X + int(gl_LocalInvocationID.x);
  int block = int(uint(group_number()) / uint(chunks));
  worker.chunk = group_number() - block * chunks;
  int row = block * ROWS + int(gl_LocalInvocationID.y);
  worker.has_row = IS_FULL || row < row_count;
  worker.row = unravel(row, quad_counts, KEPT, FASTEST_AXIS);
  worker.row[VECTOR_AXIS] *= 4;
  return worker;
}

struct Item {
  Index at;
  bvec4 is_real;  // false for padding and past the row's end
};

Item find_item(Worker worker, int item) {
  int quad = (worker.chunk * ITEMS + item) * WORKERS + worker.number;
  Index within = unravel(quad, quad_counts, REDUCED, FASTEST_AXIS);
  within[VECTOR_AXIS] *= 4;
  Index at = plus(worker.row, within);
  if (IS_FULL) return Item(at, bvec4(true));
  bool exists = worker.has_row && quad < quads_per_row;
  return Item(at, lessThan(at[VECTOR_AXIS] + LANES, ivec4(exists ? walked_size[VECTOR_AXIS] : 0)));
}

// One worker of each row stores what belongs to the row as a whole.
bool leads(Worker worker) { return worker.has_row && worker.number == 0; }

// Workers trade through shared memory, four workers a step, so no subgroup size is assumed and the order is fixed.
#define EACH_EXCHANGE(stride) [[unroll]] for (int stride = 1; stride < WORKERS; stride *= 4)

// The steps of an exchange take turns on two sides, so that none must wait until the last has been read.
shared ivec2 offered_pairs[LANES_SHARE_ROW ? 2 * WORKERS * ROWS : 1];
shared ivec4 offered_quads[LANES_SHARE_ROW ? 1 : 2 * WORKERS * ROWS];
uint side = 0;

// It does nothing. Without it between the loads and the exchange, NVIDIA's driver makes a sum six times as slow.
void end_loads() {
  if (chunks < 0) atomicAdd(offered_pairs[0].x, 1), atomicAdd(offered_quads[0].x, 1);
}

void offer(ivec4 words, bool gives) {
  side = WORKERS * ROWS - side;
  if (gives) {
    if (LANES_SHARE_ROW) offered_pairs[side + gl_LocalInvocationIndex] = words.xy;
    else offered_quads[side + gl_LocalInvocationIndex] = words;
  }
  barrier();
}

ivec4 offered_by(uint worker) {
  uint slot = side + (worker / WORKERS_X * ROWS + gl_LocalInvocationID.y) * WORKERS_X + worker % WORKERS_X;
  return LANES_SHARE_ROW ? offered_pairs[slot].xyxy : offered_quads[slot];
}

#define JOIN_LANES(combine, quad) combine(combine(quad.x, quad.y), combine(quad.z, quad.w))

// Defines `name(worker, quad)`, which combines the quads of a row's workers and gives each of them the result, and
// `name(worker, a, b)`, which does so for two in place. Ever fewer workers take part, until all take the last step.
#define ROW_REDUCTION(name, T4, to_bits, from_bits, combine)                                 \
  T4 name##_by_lane(Worker worker, T4 quad) {                                                \
    EACH_EXCHANGE(stride) {                                                                  \
      int givers = WORKERS / stride, ways = min(4, givers), takers = givers / ways;          \
      offer(to_bits(quad), stride == 1 || worker.number < givers);                           \
      if (takers == 1 || worker.number < takers) {                                           \
        int first = takers == 1 ? 0 : worker.number;                                         \
        quad = from_bits(offered_by(first));                                                 \
        [[unroll]] for (int way = 1; way < 4; ++way) {                                       \
          if (way >= ways) continue;                                                         \
          T4 other = from_bits(offered_by(first + way * takers));                            \
          EACH_LANE(lane) quad[lane] = combine(quad[lane], other[lane]);                     \
        }                                                                                    \
      }                                                                                      \
    }                                                                                        \
    return quad;                                                                             \
  }                                                                                          \
                                                                                             \
  T4 name(Worker worker, T4 quad) {                                                          \
    if (LANES_SHARE_ROW) return name##_by_lane(worker, T4(JOIN_LANES(combine, quad))).xxxx;  \
    return name##_by_lane(worker, quad);                                                     \
  }                                                                                          \
                                                                                             \
  void name(Worker worker, inout T4 a, inout T4 b) {                                         \
    if (LANES_SHARE_ROW) a.xy = T4(JOIN_LANES(combine, a), JOIN_LANES(combine, b), 0, 0).xy; \
    a = name##_by_lane(worker, a);                                                           \
    if (LANES_SHARE_ROW) b = a.yyyy, a = a.xxxx;                                             \
    else b = name##_by_lane(worker, b);                                                      \
  }

#define ADD(a, b) ((a) + (b))
ROW_REDUCTION(row_sum, vec4, floatBitsToInt, intBitsToFloat, ADD)
ROW_REDUCTION(row_max, vec4, floatBitsToInt, intBitsToFloat, max)

// The row-major number of the row in this lane, among all rows, or -1 for a lane of padding.
int row_number(Worker worker, int lane) {
  Index kept_size = walked_size;
  EACH_AXIS(axis) if (has_axis(REDUCED, axis)) kept_size[axis] = 1;
  Index row = with_axis(worker.row, VECTOR_AXIS, worker.row[VECTOR_AXIS] + lane);
  return is_inside(row, kept_size) ? ravel(row, kept_size) : -1;
}

#ifdef HAS_partials
// A long row leaves four numbers for each chunk, in a [rows, 4 * chunks] buffer, for a second dispatch to merge.
void store_partial(Worker worker, vec4 a, vec4 b, vec4 c, vec4 d) {
  if (!leads(worker)) return;
  EACH(lane, ROWS_IN_QUAD) {
    int row = row_number(worker, lane);
    if (row >= 0) store4_partials(with_axis(along(0, 4 * worker.chunk), 1, row), 0, vec4(a[lane], b[lane], c[lane], d[lane]));
  }
}
#endif

#ifdef HAS_parts
// For that second dispatch: the partial results that fall to this worker.
#define EACH_PART(worker, part) for (int part = worker.number; part < quads_per_row; part += WORKERS)
vec4 load_part(Worker worker, int part) { return load4_parts(with_axis(worker.row, 0, 4 * part), 0); }
#endif
