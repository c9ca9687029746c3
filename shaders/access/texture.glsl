layout(binding = $binding, $image_format) uniform $access restrict $image${dims}D ${x}_image;

const bool ${x}_ALIGNED = true;  // every row starts a quad

int slices_$x() { return ${x}_PACKED == 2 ? (${x}_size[2] + 3) >> 2 : ${x}_size[2]; }

ivec$dims texel_$x(Index at) {
  at[${x}_PACKED] >>= 2;
  return ivec$dims(ivec3(at[0], at[1], at[3] * slices_$x() + at[2]));
}

// Where this invocation's texel starts, in a dispatch with one invocation for each.
bool own_quad_$x(out Index at) {
  uvec3 texel = invocation_id();
  uint slices = uint(slices_$x());
  at = ORIGIN;
  at[0] = int(texel.x);
  at[1] = int(texel.y);
  at[3] = int(texel.z / slices);
  at[2] = int(texel.z - at[3] * slices);
  at[${x}_PACKED] *= 4;
  return is_inside(at, ${x}_size);
}
