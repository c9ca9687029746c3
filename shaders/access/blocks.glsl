// A buffer in $block blocks. Its strides are from one block to the next.
const ivec4 ${x}_BLOCK = ivec4($block_sizes);
const int ${x}_QUADS_ALONG = $quad_axis;  // the axis whose fours lie together, or -1

int offset_$x(Index at) {
  int lane = $lane;
  EACH(axis, 4) at[axis] = int(uint(at[axis]) / uint(${x}_BLOCK[axis]));
  return inner(at, ${x}_stride) + lane;
}
