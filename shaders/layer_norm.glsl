// Layer norm of rows that a work group holds in registers, so that x is read once.
// RMS norm is the same with nothing subtracted.
// A chunk of a longer row, or of a group norm's channel, leaves its count, centre and sums instead.
#include "lib/affine.glsl"
#include "lib/moments.glsl"
#include "lib/rows.glsl"

void main() {
  Worker worker = find_worker();
  vec4 values[ITEMS];
  vec4 total = vec4(0.0), count = vec4(0.0);
  EACH_ITEM(i) {
    Item item = find_item(worker, i);
    values[i] = mix(vec4(0.0), load4_x(item.at, VECTOR_AXIS), item.is_real);
    total += values[i];
    count += vec4(item.is_real);
  }
#ifdef HAS_partials
  if (LANES_SHARE_ROW) row_sum(worker, total, count);
  else total = row_sum(worker, total), count = vec4(min(quads_per_row - worker.chunk * ITEMS * WORKERS, ITEMS * WORKERS));
#else
  if (CENTRED) total = row_sum(worker, total);
  count = vec4(row_length);
#endif
  vec4 centre = CENTRED ? total / max(count, 1.0) : vec4(0.0);

  vec4 sum = vec4(0.0), squares = vec4(0.0);
  EACH_ITEM(i) {
    precise vec4 deviation = values[i] - centre;
    values[i] = mix(vec4(0.0), deviation, find_item(worker, i).is_real);
    sum += values[i];
    squares += values[i] * values[i];
  }
  if (CENTRED) row_sum(worker, sum, squares);
  else sum = vec4(0.0), squares = row_sum(worker, squares);

#ifdef HAS_partials
  store_partial(worker, count, centre, sum, squares);
#else
  Moments moments = moments_of(count, sum, squares);
#endif
#ifdef HAS_out
  EACH_ITEM(i) {
    Item item = find_item(worker, i);
    vec4 result = affine((values[i] - moments.correction) * moments.rstd, item.at, VECTOR_AXIS);
    if (item.is_real.x) store4_out(item.at, VECTOR_AXIS, result);
  }
#endif

#ifdef HAS_mean
  if (!leads(worker)) return;
  store4_mean(worker.row, VECTOR_AXIS, mix(centre + moments.correction, centre, isinf(centre)));
#endif
#ifdef HAS_rstd
  store4_rstd(worker.row, VECTOR_AXIS, moments.rstd);
#endif
#ifdef HAS_variance
  store4_variance(worker.row, VECTOR_AXIS, moments.variance);
#endif
}
