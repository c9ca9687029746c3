// A constant of $bits bits an element, of which the first in a byte has the lowest.
int load_$x(Index at) {
  uint number = uint(inner(nearest(at, ${x}_size), ${x}_stride)), per_byte = 8 / $bits;
  uint octet = uint(${x}_elements[number / per_byte]);
  return int(bitfieldExtract($field(octet), int(number % per_byte) * $bits, $bits));
}

// Four neighbours along `axis`, from a multiple of 4. An axis of size 1 broadcasts; lanes past the end hold anything.
ivec4 load4_$x(Index at, int axis) {
  ivec4 quad;
  EACH_LANE(lane) quad[lane] = load_$x(with_axis(at, axis, at[axis] + lane));
  return quad;
}
