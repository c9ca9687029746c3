// Sort over axis 1 of row-major [outer, length, inner] buffers: each element counts those that come before it.
// NaN is the largest, and equals keep their order.
bool is_above(x_T a, x_T b) { return a > b || isnan(float(a)) && !isnan(float(b)); }

void main() {
  Index at = unravel(invocation_number(), x_size, 7, 0);
  if (!is_inside(at, x_size)) return;
  x_T own = load_x(at);
  int place = 0;
  for (int first = 0; first < x_size[1] && place < values_size[1]; first += 4) {
    x_T4 others = load4_x(with_axis(at, 1, first), 1);
    EACH_LANE(lane) {
      x_T high = LARGEST ? others[lane] : own, low = LARGEST ? own : others[lane];
      bool comes_before = first + lane < at[1] ? !is_above(low, high) : is_above(high, low);
      place += int(comes_before && first + lane < x_size[1]);
    }
  }
  if (place >= values_size[1]) return;
  store_values(with_axis(at, 1, place), own);
  store_indices(with_axis(at, 1, place), at[1]);
}
