  ivec4 row = mix(ivec4(1), x_sizes, $spanned);
  ivec4 first = unravelled(ravelled(at, out_sizes), x_sizes / row);
  int count = row.x * row.y * row.z * row.w;
  $result total = x(first);
  for (int i = 1; i < count; ++i) total = $combined;
  return $finish;
