// What the stages of a sort along AXIS share. Elements travel as integer keys, smallest first, with their positions.
// The first stage makes the keys from x, and the last looks up the values in x.
const int LAST = 0x7FFFFFFF;

#ifdef HAS_x
ivec4 keys_of(ivec4 values) { return LARGEST ? ~values : values; }

ivec4 keys_of(vec4 values) {
  ivec4 bits = floatBitsToInt(values), magnitudes = bits & 0x7FFFFFFF;
  ivec4 keys = keys_of(mix(magnitudes, -magnitudes, lessThan(bits, ivec4(0))));
  return mix(keys, ivec4(NAN_FIRST ? ~LAST : LAST), greaterThan(magnitudes, ivec4(0x7F800000)));
}
#endif

void keep(Index at, int key, int position) {
  store_next_positions(at, position);
#ifdef HAS_next_keys
  store_next_keys(at, key);
#elif defined(HAS_values)
  store_values(at, values_T(load_x(with_axis(at, AXIS, position))));
#endif
}

void keep4(Index at, int axis, ivec4 keys, ivec4 positions) {
  store4_next_positions(at, axis, positions);
#ifdef HAS_next_keys
  store4_next_keys(at, axis, keys);
#elif defined(HAS_values)
  values_T4 values;
  EACH_LANE(lane) values[lane] = values_T(load_x(with_axis(plus(at, along(axis, lane)), AXIS, positions[lane])));
  store4_values(at, axis, values);
#endif
}
