// An invocation for each element of x. One whose bit in `flags` is set stores its index along DIM_AXIS, in the row that
// the running `counts` of such bits give it. The room that is left gets zeros.
#include "lib/alarm.glsl"

void store_index(int row, Index index) {
  EACH(quad, (x_RANK + 3) / 4) {
    ivec4 numbers;
    EACH_LANE(lane) numbers[lane] = index[max(x_RANK - 1 - 4 * quad - lane, 0)];
    store4_out(with_axis(along(DIM_AXIS, 4 * quad), 1 - DIM_AXIS, row), DIM_AXIS, numbers);
  }
}

void main() {
  int number = invocation_number(), words = flags_size[0], room = out_size[1 - DIM_AXIS];
  Index word = along(0, int(uint(number) / SPAN));
  int from_own = word[0] < words ? load_flags(word) >> uint(number) % SPAN : 0;
  int found = load_counts(along(0, words - 1)), row = load_counts(word) - bitCount(from_own);
  if ((from_own & 1) == 1 && row < room) store_index(row, unravel(number, x_size, (1 << x_RANK) - 1, 0));
  if (number >= found && number < room) store_index(number, ORIGIN);
  if (number == 0 && found > room) raise_alarm(found);
}
