// From the peaks and totals of its chunks: the shift and normaliser of each row, or the logarithm of its total.
#include "lib/rows.glsl"
#include "lib/softmax.glsl"

void main() {
  Worker worker = find_worker();
  float peak = -INFINITY;
  EACH_PART(worker, i) peak = max(peak, load_part(worker, i).x);
  float shift = shift_for(row_max(worker, vec4(peak))).x;

  float total = 0.0;
  EACH_PART(worker, i) {
    vec4 part = load_part(worker, i);
    total += part.y * exp(part.x - shift);
  }
  total = row_sum(worker, vec4(total, 0.0, 0.0, 0.0)).x;

  if (!leads(worker)) return;
#ifdef HAS_logarithms
  store_logarithms(along(0, worker.row[1]), shift + logarithm(total));
#else
  store_shifts(along(0, worker.row[1]), shift);
  store_normalisers(along(0, worker.row[1]), normaliser(vec4(total - 1.0)).x);
#endif
}
