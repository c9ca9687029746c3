// `main` that takes COMBINE over each row's terms, then RESULT. One number for each chunk of a row goes to a flat buffer.
// The including shader defines `T4 terms_at(Index at)`: four terms along VECTOR_AXIS.
#include "lib/math.glsl"
#include "lib/rows.glsl"
#include "lib/transcendental.glsl"

T combine(T a, T b) { return COMBINE; }
ROW_REDUCTION(row_total, T4, TO_WORD, FROM_WORD, combine)

void main() {
  Worker worker = find_worker();
  T4 totals = T4(identity);
  EACH_ITEM(i) {
    Item item = find_item(worker, i);
    T4 joined = terms_at(item.at);
    EACH_LANE(lane) joined[lane] = combine(totals[lane], joined[lane]);
    totals = mix(totals, joined, item.is_real);
  }
  end_loads();
  totals = row_total(worker, totals);

  if (!leads(worker)) return;
  EACH(lane, ROWS_IN_QUAD) {
    int row = row_number(worker, lane);
    T a = totals[lane];
    if (row >= 0) store_out(along(0, row * chunks + worker.chunk), out_T(RESULT));
  }
}
