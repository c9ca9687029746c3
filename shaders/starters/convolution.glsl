  int first_channel = at.z / (out_sizes.z / groups) * weight_sizes.z;
  float total = $biased;
  for (int i = 0; i < weight_sizes.x * weight_sizes.y * weight_sizes.z; ++i) {
    ivec4 tap = unravelled(i, weight_sizes);
    ivec2 place = at.xy * $stride + tap.xy * $dilation - $before;
    if (all(greaterThanEqual(place, ivec2(0))) && all(lessThan(place, x_sizes.xy)))
      total += x(ivec4(place, first_channel + tap.z, at.w)) * weight(ivec4(tap.xyz, at.z));
  }
  return clamp(total, low, high);
