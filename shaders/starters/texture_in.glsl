layout(binding = $binding) uniform ${prefix}sampler${dims}D t_$x;  // $packing-packed
$scalar $loader(ivec4 at) {
  at = min(at, ${x}_sizes - 1);
  int lane = at.$packed % 4;
  at.$packed /= 4;
  at.z += at.w * ${x}_limits.z / ${x}_sizes.w;
  return $to_scalar(texelFetch(t_$x, ivec$dims(at), 0)[lane]);
}
