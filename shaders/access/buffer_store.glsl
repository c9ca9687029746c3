layout(binding = $binding) $access buffer ${x}_Pairs { $pair ${x}_pairs[]; };

void store_$x(Index at, $scalar value) { ${x}_elements[inner(at, ${x}_stride)] = $element($to_wide(value)); }

// Four neighbours along `axis`, from a multiple of 4. Lanes past the end are dropped.
void store4_$x(Index at, int axis, $vector quad) {
  int first = inner(at, ${x}_stride);
  $texel wide = $to_texel(quad);
  // Each store crosses to the shared cache on its own, so a quad takes the widest ones that its place allows.
  if (axis != ${x}_PACKED || !${x}_ALIGNED && at[axis] + 4 > ${x}_size[axis]) {
    EACH_LANE(lane) if (at[axis] + lane < ${x}_size[axis]) ${x}_elements[first + lane * ${x}_stride[axis]] = $element(wide[lane]);
  } else if (${x}_ALIGNED || (first & 3) == 0) {
    ${x}_quads[first >> 2] = $quad(wide);
  } else if ((first & 1) == 0) {
    ${x}_pairs[first >> 1] = $pair(wide.xy);
    ${x}_pairs[first + 2 >> 1] = $pair(wide.zw);
  } else {
    ${x}_elements[first] = $element(wide.x);
    ${x}_pairs[first + 1 >> 1] = $pair(wide.yz);
    ${x}_elements[first + 3] = $element(wide.w);
  }
}
