// x @ weight' + bias for a few rows of x, where reading the weight takes all the time. WORKERS share four results.
// Each takes 16 bytes of their weights at a time, and scales the sum over each SPAN of codes, which lies in one group.
#include "lib/linear_rows.glsl"
#include "lib/packed_weight.glsl"

const int CHUNK = 4 * PER_WORD;

shared Quad parts[WORKERS > 1 ? gl_WorkGroupSize.x * gl_WorkGroupSize.y * gl_WorkGroupSize.z : 1];

// Floats hold the sum of so few products of codes exactly.
Quad sums_of_chunk(Row row, int n, int first) {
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
    sums += unscaled * scales_from(n, block);
  }
  return Quad(sums);
}

// Only NEAR workers of one quad are neighbours. Others then read the same elements of x, which costs one load.
void main() {
  const int NEAR = WORKERS < 4 ? WORKERS : 4;
  int own = int(gl_LocalInvocationIndex), side_by_side = GROUP_SIZE / WORKERS, place = own / NEAR % side_by_side;
  int worker = own / (NEAR * side_by_side) * NEAR + own % NEAR, quad = group_number() * side_by_side + place;
  int quads = (columns + 3) / 4, m = quad / quads, n = 4 * (quad - m * quads);
  Row row = find_row(0, m);
  Quad sums = Quad(0);
  if (m < rows) for (int first = worker * CHUNK; first < depth; first += WORKERS * CHUNK) sums += sums_of_chunk(row, n, first);
  if (WORKERS > 1) {
    parts[worker * side_by_side + place] = sums;
    barrier();
    if (worker > 0) return;
    EACH(other, WORKERS - 1) sums += parts[(other + 1) * side_by_side + place];
  }
#ifdef HAS_x_scales
  sums *= row.scale;
#endif
  if (m < rows) write(0, m, n, sums);
}
