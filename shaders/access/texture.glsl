layout(binding = $binding, $image_format) uniform $access restrict $image${dims}D ${x}_image;

const bool ${x}_ALIGNED = true;  // every row starts a quad

int slices_$x() { return ${x}_PACKED == 2 ? (${x}_size[2] + 3) >> 2 : ${x}_size[2]; }

ivec$dims texel_$x(Index at) {
  at[${x}_PACKED] >>= 2;
  return ivec$dims(ivec3(at[0], at[1], at[3] * slices_$x() + at[2]));
}
