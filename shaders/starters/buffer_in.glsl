layout(binding = $binding) readonly buffer ${x}_Data { $element t_$x[]; };
$scalar $loader(ivec4 at) {
  ivec4 steps = min(at, ${x}_sizes - 1) * ${x}_strides;
  return $to_scalar($wide(t_$x[steps.x + steps.y + steps.z + steps.w]));
}
