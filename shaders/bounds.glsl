// The least and the greatest of 0 and each chunk of a row, into flat buffers.
// As integers, positive floats keep their order, negative ones are below 0, and a NaN is beyond its infinity.
#include "lib/rows.glsl"

ROW_REDUCTION(row_greatest, ivec4, ivec4, ivec4, max)

const int SIGN = ~0x7FFFFFFF;

void main() {
  Worker worker = find_worker();
  ivec4 below = ivec4(0), above = ivec4(0);
  EACH_ITEM(i) {
    Item item = find_item(worker, i);
    ivec4 bits = floatBitsToInt(mix(vec4(0.0), vec4(load4_x(item.at, VECTOR_AXIS)), item.is_real));
    below = max(below, bits ^ SIGN);
    above = max(above, bits);
  }
  end_loads();
  row_greatest(worker, below, above);

  if (!leads(worker)) return;
  EACH(lane, ROWS_IN_QUAD) {
    int row = row_number(worker, lane);
    if (row < 0) continue;
    store_least(along(0, row * chunks + worker.chunk), -intBitsToFloat(below[lane]));
    store_most(along(0, row * chunks + worker.chunk), intBitsToFloat(above[lane]));
  }
}
