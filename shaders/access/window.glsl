// Four neighbours along `axis`, from any position. Lanes outside the tensor hold anything.
$vector window4_$x(Index at, int axis) {
  int shift = at[axis] & 3;
  if (axis != ${x}_PACKED || !${x}_ALIGNED) {
    $vector quad;
    EACH_LANE(lane) quad[lane] = load_$x(with_axis(at, axis, at[axis] + lane));
    return quad;
  }
  at[axis] -= shift;
  $vector low = load4_$x(at, axis);
  if (shift == 0) return low;
  $vector high = load4_$x(with_axis(at, axis, at[axis] + 4), axis);
  return shift == 1 ? $vector(low.yzw, high.x) : shift == 2 ? $vector(low.zw, high.xy) : $vector(low.w, high.xyz);
}
