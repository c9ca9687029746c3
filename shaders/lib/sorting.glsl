// What the stages of a sort along AXIS share. Elements travel as integer keys, smallest first, with their positions.
// The first stage makes the keys from x, and the last looks up the values in x.
#ifdef HAS_x
int key_of(int value) { return LARGEST ? ~value : value; }

int key_of(float value) {
  int bits = floatBitsToInt(value), magnitude = bits & 0x7FFFFFFF;
  int of_nan = NAN_FIRST ? ~0x7FFFFFFF : 0x7FFFFFFF;
  return mix(key_of(mix(magnitude, -magnitude, bits < 0)), of_nan, magnitude > 0x7F800000);
}
#endif

#ifdef HAS_values
values_T result_for(Index at, int key, int position) { return values_T(load_x(with_axis(at, AXIS, position))); }
#define store_result store_values
#define store4_result store4_values
#define Results values_T4
#else
int result_for(Index at, int key, int position) { return key; }
#define store_result store_next_keys
#define store4_result store4_next_keys
#define Results ivec4
#endif

// Invocations are numbered over `counts`, in the order of memory.
bool find_own(out Index at) {
  at = unravel(invocation_number(), counts, AXES, FASTEST_AXIS);
  return is_inside(at, counts);
}
