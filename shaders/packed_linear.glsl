// x @ weight' + bias, in tiles. Codes become floats only on their way to registers or shared memory.
#include "lib/linear_rows.glsl"
#include "lib/tile.glsl"

#ifdef HAS_x
#include "lib/packed_weight.glsl"

Quad read_a(Row row, int k) { return Quad(read_row(row, k) * row.scale); }

Quad read_b(int batch, int k, int n) {
  vec4 quad = codes_in(word_at(n, k / PER_WORD), k & PER_WORD - 1);
  if (QUAD_IN_ONE_GROUP) {
    int block = group_of(k);
    quad = (quad - zero_at(n, block)) * scale_at(n, block);
  } else {
    EACH_LANE(lane) quad[lane] = (quad[lane] - zero_at(n, group_of(k + lane))) * scale_at(n, group_of(k + lane));
  }
  return Quad(mix(vec4(0.0), quad, lessThan(k + LANES, ivec4(depth))));
}
#endif

#include "lib/gemm.glsl"
