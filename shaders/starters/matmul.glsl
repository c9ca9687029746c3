  float total = 0.0;
  for (int k = 0; k < a_sizes.$depth; ++k) total += a(ivec4($a_at, at.zw)) * b(ivec4($b_at, at.zw));
  return alpha * total$biased;
