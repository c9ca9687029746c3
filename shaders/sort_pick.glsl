// The first `kept` in order of each chunk of a row, one at a time. Of equals the first wins, or the last if LAST_WINS.
#include "lib/rows.glsl"
#include "lib/sorting.glsl"

ROW_REDUCTION(row_least, ivec4, ivec4, ivec4, min)

ivec4 ranked(ivec4 positions) { return LAST_WINS ? ~positions : positions; }

void main() {
  Worker worker = find_worker();
  ivec4 keys[ITEMS], ranks[ITEMS];
  EACH_ITEM(i) {
    Item item = find_item(worker, i);
#ifdef HAS_keys
    ivec4 own = load4_keys(item.at, VECTOR_AXIS), positions = load4_positions(item.at, VECTOR_AXIS);
#else
    ivec4 own = keys_of(load4_x(item.at, VECTOR_AXIS)), positions = item.at[AXIS] + (LANES_SHARE_ROW ? LANES : ivec4(0));
#endif
    keys[i] = mix(ivec4(LAST), own, item.is_real);
    ranks[i] = mix(ivec4(LAST), ranked(positions), item.is_real);
  }
  end_loads();

  // Storing a pick waits for its value to load. So the workers hold one each, in turn, and store them together.
  ivec4 held_key = ivec4(LAST), held_rank = ivec4(LAST);
  for (int place = 0;; ++place) {
    ivec4 key = ivec4(LAST), rank = ivec4(LAST);
    EACH_ITEM(i) key = min(key, keys[i]);
    key = row_least(worker, key);
    EACH_ITEM(i) rank = mix(rank, min(rank, ranks[i]), equal(keys[i], key));
    rank = row_least(worker, rank);

    int turn = place & WORKERS - 1;
    bool is_last = place + 1 >= kept;
    if (turn == worker.number) held_key = key, held_rank = rank;
    if ((is_last || turn == WORKERS - 1) && worker.has_row && worker.number <= turn) {
      Index at = with_axis(worker.row, AXIS, worker.chunk * kept + place - turn + worker.number);
      if (LANES_SHARE_ROW) keep(at, held_key.x, ranked(held_rank).x);
      else keep4(at, VECTOR_AXIS, held_key, ranked(held_rank));
    }
    if (is_last) break;
    EACH_ITEM(i) {
      bvec4 is_taken = equal(ranks[i], rank);
      keys[i] = mix(keys[i], ivec4(LAST), is_taken);
      ranks[i] = mix(ranks[i], ivec4(LAST), is_taken);
    }
  }
}
