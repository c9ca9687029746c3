$scalar load_$x(Index at) {
  at = nearest(at, ${x}_size);
  return $to_scalar(lane_of(imageLoad(${x}_image, texel_$x(at)), at[${x}_PACKED] & 3));
}

// Four neighbours along `axis`, from a multiple of 4. An axis of size 1 broadcasts; lanes past the end hold anything.
$vector load4_$x(Index at, int axis) {
  $vector quad;
  if (axis == ${x}_PACKED) {
    quad = $to_vector(imageLoad(${x}_image, texel_$x(nearest(at, ${x}_size))));
    return ${x}_size[axis] == 1 ? quad.xxxx : quad;
  }
  if (${x}_size[axis] == 1) return $vector(load_$x(at));
  EACH_LANE(lane) quad[lane] = load_$x(with_axis(at, axis, at[axis] + lane));
  return quad;
}
