// Whoever stores the last element along an axis zeroes the padding beyond it, so no element has two writers.
void pad_$x(Index at, int axis, int stored) {
  Index counts = ORIGIN;
  int total = 1;
  bool has_padding = false;
  EACH(each, 4) {
    int left = ${x}_size[each] - at[each], own = each == axis ? stored : 1;
    int padding = own < left ? 0 : int(uint(${x}_BLOCK[each] - 1) - uint(${x}_size[each] - 1) % uint(${x}_BLOCK[each]));
    has_padding = has_padding || padding > 0;
    total *= counts[each] = min(own, left) + padding;
  }
  if (!has_padding) return;
  for (int number = 1; number < total; ++number) {
    Index place = plus(at, unravel(number, counts, 15, 0));
    if (!is_inside(place, ${x}_size)) ${x}_elements[offset_$x(place)] = $element($wide(0));
  }
}

void store_$x(Index at, $scalar value) {
  ${x}_elements[offset_$x(at)] = $element($to_wide(value));
  pad_$x(at, 0, 1);
}

// Four neighbours along `axis`, from a multiple of 4. Lanes past the end are dropped.
void store4_$x(Index at, int axis, $vector quad) {
  if (axis == ${x}_QUADS_ALONG && at[axis] + 4 <= ${x}_size[axis]) {
    ${x}_quads[offset_$x(at) >> 2] = $quad($to_texel(quad));
  } else {
    EACH_LANE(lane) {
      Index own = with_axis(at, axis, at[axis] + lane);
      if (own[axis] < ${x}_size[axis]) ${x}_elements[offset_$x(own)] = $element($to_wide(quad[lane]));
    }
  }
  if (axis < 4) pad_$x(at, axis, 4);
  else EACH_LANE(lane) if (at[axis] + lane < ${x}_size[axis]) pad_$x(with_axis(at, axis, at[axis] + lane), 0, 1);
}
