$scalar load_$x(Index at) { return $to_scalar($wide(${x}_elements[offset_$x(nearest(at, ${x}_size))])); }

// Four neighbours along `axis`, from a multiple of 4. An axis of size 1 broadcasts; lanes past the end hold anything.
$vector load4_$x(Index at, int axis) {
  $vector quad;
  if (axis == ${x}_QUADS_ALONG) {
    quad = $to_vector($texel(${x}_quads[offset_$x(nearest(at, ${x}_size)) >> 2]));
    return ${x}_size[axis] == 1 ? quad.xxxx : quad;
  }
  EACH_LANE(lane) quad[lane] = load_$x(with_axis(at, axis, at[axis] + lane));
  return quad;
}
