// Running totals along one axis, of rows that a work group holds in registers.
// A chunk of a longer row starts from `carried`: the total of the chunks before it, in a [rows, chunks] buffer.
#include "lib/rows.glsl"

#define JOIN(a, b) (PRODUCT ? (a) * (b) : (a) + (b))
#define IN_TURN(turn, count) (REVERSE ? count - 1 - (turn) : (turn))
#define NOTHING T4(PRODUCT ? 1 : 0)

#ifdef HAS_overflow
#include "lib/overflow.glsl"

// The first total to outgrow 32 bits follows one that is still right, so each need only be checked against the one before.
void check_totals(Item item, T4 before, T4 own) {
  int axis = findLSB(REDUCED);
  EACH_LANE(lane) {
    int position = item.at[axis] + (LANES_SHARE_ROW ? lane : 0);
    bool is_left_out = EXCLUSIVE && IN_TURN(position, walked_size[axis]) == walked_size[axis] - 1;
    if (item.is_real[lane] && !is_left_out) check_fits(JOIN(before[lane], own[lane]), JOIN(float(before[lane]), float(own[lane])));
  }
}
#endif

// The total of the workers before this one. `total` becomes that of all of them.
T4 scan_workers(Worker worker, inout T4 total) {
  T4 before = NOTHING;
  EACH_EXCHANGE(stride) {
    int ways = min(4, WORKERS / stride), own = worker.number / stride & ways - 1;
    offer(TO_WORD(total), true);
    T4 earlier = total = NOTHING;
    [[unroll]] for (int turn = 0; turn < 4; ++turn) {
      if (turn >= ways) continue;
      earlier = mix(earlier, total, bvec4(IN_TURN(turn, ways) == own));
      total = JOIN(total, FROM_WORD(offered_by(worker.number + (IN_TURN(turn, ways) - own) * stride)));
    }
    before = JOIN(earlier, before);
  }
  return before;
}

void main() {
  Worker worker = find_worker();
  T4 values[ITEMS], running = NOTHING;
  EACH_ITEM(i) {
    Item item = find_item(worker, i);
    values[i] = mix(NOTHING, T4(load4_x(item.at, VECTOR_AXIS)), item.is_real);
  }
#ifdef HAS_carried
  EACH_LANE(lane) running[lane] = load_carried(with_axis(along(0, worker.chunk), 1, row_number(worker, LANES_SHARE_ROW ? 0 : lane)));
#endif
  EACH_ITEM(turn) {
    T4 own = values[IN_TURN(turn, ITEMS)], within = NOTHING, total = own;
    if (LANES_SHARE_ROW) {
      total = NOTHING;
      EACH_LANE(lane) {
        within[IN_TURN(lane, 4)] = total.x;
        total = JOIN(total, T4(own[IN_TURN(lane, 4)]));
      }
    }
    T4 before = scan_workers(worker, total);
    before = JOIN(JOIN(running, before), within);
    running = JOIN(running, total);
    Item item = find_item(worker, IN_TURN(turn, ITEMS));
    if (item.is_real.x) store4_out(item.at, VECTOR_AXIS, out_T4(EXCLUSIVE ? before : JOIN(before, own)));
#ifdef HAS_overflow
    check_totals(item, before, own);
#endif
  }
}
