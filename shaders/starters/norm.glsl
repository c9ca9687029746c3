  ivec4 row = mix(ivec4(1), x_sizes, $spanned), first = at - at % row;
  int count = row.x * row.y * row.z * row.w;
  float mean = 0.0, variance = 0.0;
  for (int i = 0; i < $centred; ++i) mean += x(first + unravelled(i, row)) / count;
  for (int i = 0; i < count; ++i) {
    float deviation = x(first + unravelled(i, row)) - mean;
    variance += deviation * deviation / count;
  }
  return (x(at) - mean) * inversesqrt(variance + eps)$affine;
