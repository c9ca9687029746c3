// An invocation for each element of x. One that is not zero stores its index along DIM_AXIS, in the row that the
// running `counts` of such elements give it. The room that is left gets zeros.
#include "lib/alarm.glsl"

void store_index(int row, Index index) {
  EACH(quad, (x_RANK + 3) / 4) {
    ivec4 numbers;
    EACH_LANE(lane) numbers[lane] = index[max(x_RANK - 1 - 4 * quad - lane, 0)];
    store4_out(with_axis(along(DIM_AXIS, 4 * quad), 1 - DIM_AXIS, row), DIM_AXIS, numbers);
  }
}

void main() {
  int number = invocation_number(), elements = counts_size[0], room = out_size[1 - DIM_AXIS];
  Index at = unravel(number, x_size, (1 << x_RANK) - 1, 0);
  int found = load_counts(along(0, elements - 1)), row = load_counts(along(0, number)) - 1;
  if (load_x(at) != 0 && number < elements && row < room) store_index(row, at);
  if (number >= found && number < room) store_index(number, ORIGIN);
  if (number == 0 && found > room) raise_alarm(found);
}
