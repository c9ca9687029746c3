void store_$x(Index at, $scalar value) { ${x}_elements[inner(at, ${x}_stride)] = $element($wide(value)); }

// Four neighbours along `axis`, from a multiple of 4. Lanes past the end are dropped.
void store4_$x(Index at, int axis, $vector quad) {
  int first = inner(at, ${x}_stride);
  if (axis == ${x}_PACKED && ${x}_ALIGNED) {
    ${x}_quads[first >> 2] = $quad($texel(quad));
    return;
  }
  EACH_LANE(lane) {
    if (at[axis] + lane < ${x}_size[axis]) ${x}_elements[first + lane * ${x}_stride[axis]] = $element($wide(quad[lane]));
  }
}

// Where this invocation's quad starts, in a dispatch with one invocation for each.
bool own_quad_$x(out Index at) {
  Index quads = with_axis(${x}_size, ${x}_PACKED, (${x}_size[${x}_PACKED] + 3) >> 2);
  at = unravel(invocation_number(), quads, (1 << ${x}_RANK) - 1 | 1, ${x}_PACKED);
  bool inside = is_inside(at, quads);
  at[${x}_PACKED] *= 4;
  return inside;
}
