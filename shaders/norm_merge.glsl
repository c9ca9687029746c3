// The mean, variance and rstd of each row, from the (count, centre, sum, squares) of its parts.
// For each of the row's `channels` it also leaves the numbers of (x - centre) * scale + shift.
#include "lib/moments.glsl"
#include "lib/rows.glsl"

#ifdef HAS_centres
// The weight and the bias of one of the row's channels.
vec2 affine_of(Worker worker, int channel) {
  uint number = uint(worker.row[1] * channels + channel);
  vec2 found = vec2(1.0, 0.0);
#ifdef HAS_weight
  found.x = load_weight(along(0, int(number % uint(weight_size[0]))));
#endif
#ifdef HAS_bias
  found.y = load_bias(along(0, int(number % uint(bias_size[0]))));
#endif
  return found;
}
#endif

void main() {
  Worker worker = find_worker();
#ifdef HAS_centres
  vec2 affine = affine_of(worker, worker.number);  // early, as it is a long wait for so short a shader
#endif
  float count = float(row_length), centre = 0.0;
  EACH_PART(worker, i) {
    vec4 part = load_part(worker, i);
    centre += part.x / max(count, 1.0) * part.y;
  }
  centre = row_sum_by_lane(worker, vec4(centre)).x;

  float sum = 0.0, squares = 0.0;
  EACH_PART(worker, i) {
    vec4 part = load_part(worker, i);
    precise float moved = part.y - centre;
    sum += part.z + part.x * moved;
    squares += part.w + moved * (2.0 * part.z + part.x * moved);
  }
  vec4 totals = row_sum_by_lane(worker, vec4(sum, squares, 0.0, 0.0));
  Moments moments = moments_of(vec4(count), totals.xxxx, totals.yyyy);
  if (!worker.has_row) return;

  int row = worker.row[1];
#ifdef HAS_mean
  if (leads(worker)) store_mean(along(0, row), isinf(centre) ? centre : centre + moments.correction.x);
#endif
#ifdef HAS_variance
  if (leads(worker)) store_variance(along(0, row), moments.variance.x);
#endif
#ifdef HAS_rstd
  if (leads(worker)) store_rstd(along(0, row), moments.rstd.x);
#endif
#ifdef HAS_centres
  for (int channel = worker.number; channel < channels; channel += WORKERS) {
    Index at = along(0, row * channels + channel);
    if (channel >= WORKERS) affine = affine_of(worker, channel);
    float scale = moments.rstd.x * affine.x;
    store_centres(at, centre);
    store_scales(at, scale);
    store_shifts(at, affine.y - moments.correction.x * scale);
  }
#endif
}
