// x @ weight' + bias for a few rows of x, where reading the weight takes all the time. WORKERS share four results.
// Each takes 16 bytes of their weights at a time, and scales the sum over each SPAN of codes, which lies in one group.
#include "lib/linear_rows.glsl"
#include "lib/packed_weight.glsl"

const int CHUNK = 4 * PER_WORD;

shared vec4 parts[WORKERS > 1 ? gl_WorkGroupSize.x * gl_WorkGroupSize.y * gl_WorkGroupSize.z : 1];

vec4 sums_of_chunk(Row row, int n, int first) {
  uvec4 words[4];
  EACH_LANE(line) words[line] = words_at(n + line, first / PER_WORD);
  vec4 sums = vec4(0.0);
  EACH(span, CHUNK / SPAN) {
    int block = group_of(first + span * SPAN);
    vec4 unscaled = vec4(0.0), zeros;
    EACH_LANE(line) zeros[line] = zero_at(n + line, block);
    EACH(quad, SPAN / 4) {
      int k = span * SPAN + 4 * quad;
      vec4 values = read_row(row, first + k);
      EACH_LANE(line) unscaled[line] += dot(values, codes_in(words[line][k / PER_WORD], k % PER_WORD) - zeros[line]);
    }
    EACH_LANE(line) sums[line] += unscaled[line] * scale_at(n + line, block);
  }
  return sums;
}

void main() {
  int own = int(gl_LocalInvocationIndex), worker = own % WORKERS, quad = invocation_number() / WORKERS;
  int quads = (columns + 3) / 4, m = quad / quads, n = 4 * (quad - m * quads);
  Row row = find_row(0, m);
  vec4 sums = vec4(0.0);
  if (m < rows) for (int first = worker * CHUNK; first < depth; first += WORKERS * CHUNK) sums += sums_of_chunk(row, n, first);
  if (WORKERS > 1) {
    parts[own] = sums;
    barrier();
    if (worker > 0) return;
    EACH(other, WORKERS - 1) sums += parts[own + 1 + other];
  }
  if (m < rows) write(0, m, n, sums * row.scale);
}
