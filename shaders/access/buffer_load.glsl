$scalar load_$x(Index at) { return $to_scalar($wide(${x}_elements[inner(nearest(at, ${x}_size), ${x}_stride)])); }

// Four neighbours along `axis`, from a multiple of 4. An axis of size 1 broadcasts; lanes past the end hold anything.
$vector load4_$x(Index at, int axis) {
  at = nearest(at, ${x}_size);
  int first = inner(at, ${x}_stride);
  if (axis == ${x}_PACKED && ${x}_ALIGNED) return $to_vector($texel(${x}_quads[first >> 2]));
  if (axis != ${x}_PACKED && ${x}_size[axis] == 1) return $to_vector($wide(${x}_elements[first]));
  ivec4 offsets = first + ${x}_stride[axis] * min(LANES, max(${x}_size[axis] - 1 - at[axis], 0));
  $texel quad;
  EACH_LANE(lane) quad[lane] = $wide(${x}_elements[offsets[lane]]);
  return $to_vector(quad);
}
