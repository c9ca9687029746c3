  float peak = x(at), total = 0.0;
  ivec4 other = at;
  for (other.$axis = 0; other.$axis < x_sizes.$axis; ++other.$axis) peak = max(peak, x(other));
  for (other.$axis = 0; other.$axis < x_sizes.$axis; ++other.$axis) total += exp(x(other) - peak);
  return $finish;
