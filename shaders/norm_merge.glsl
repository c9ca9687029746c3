// The mean, variance and rstd of each row, from the (count, centre, sum, squares) of its parts.
// For each of the row's `channels` it also leaves the numbers of (x - centre) * scale + shift.
#include "lib/moments.glsl"
#include "lib/rows.glsl"

float total_of(Worker worker, float value) { return row_sum(worker, vec4(value, 0.0, 0.0, 0.0)).x; }

void main() {
  Worker worker = find_worker();
  float count = float(row_length), centre = 0.0;
  EACH_PART(worker, i) {
    vec4 part = load_part(worker, i);
    centre += part.x / max(count, 1.0) * part.y;
  }
  centre = total_of(worker, centre);

  float sum = 0.0, squares = 0.0;
  EACH_PART(worker, i) {
    vec4 part = load_part(worker, i);
    precise float moved = part.y - centre;
    sum += part.z + part.x * moved;
    squares += part.w + moved * (2.0 * part.z + part.x * moved);
  }
  Moments moments = moments_of(vec4(count), vec4(total_of(worker, sum)), vec4(total_of(worker, squares)));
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
    float scale = moments.rstd.x, shift = 0.0;
#ifdef HAS_weight
    scale *= load_weight(along(0, at[0] % weight_size[0]));
#endif
#ifdef HAS_bias
    shift = load_bias(along(0, at[0] % bias_size[0]));
#endif
    store_centres(at, centre);
    store_scales(at, scale);
    store_shifts(at, shift - moments.correction.x * scale);
  }
#endif
}
