// Softmax of rows that a work group holds in registers, so that x is read once.
// A chunk of a longer row leaves its peak and total instead.
#include "lib/rows.glsl"
#include "lib/softmax.glsl"

void main() {
  Worker worker = find_worker();
  vec4 values[ITEMS];
  vec4 peak = vec4(-INFINITY);
  EACH_ITEM(i) {
    Item item = find_item(worker, i);
    values[i] = mix(vec4(-INFINITY), load4_x(item.at, VECTOR_AXIS), item.is_real);
    peak = max(peak, values[i]);
  }
  peak = row_max(worker, peak);

  vec4 total = vec4(0.0);
  EACH_ITEM(i) {
    values[i] -= shift_for(peak);
    total += exp(values[i]);
  }
  total = row_sum(worker, total);

#ifdef HAS_partials
  store_partial(worker, peak, total, vec4(0.0), vec4(0.0));
#else
  EACH_ITEM(i) {
    Item item = find_item(worker, i);
    if (item.is_real.x) store4_out(item.at, VECTOR_AXIS, softmax(values[i], total));
  }
#endif
}
