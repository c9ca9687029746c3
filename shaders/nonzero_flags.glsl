// A bit for each of SPAN elements of a flat x, set if it is not zero, and how many are set.
void main() {
  Index word = along(0, invocation_number());
  if (word[0] >= flags_size[0]) return;
  int bits = 0;
  EACH(quad, SPAN / 4) {
    int first = word[0] * SPAN + 4 * quad;
    bvec4 is_set = notEqual(load4_x(along(0, first), 0), x_T4(0));
    EACH_LANE(lane) bits |= int(is_set[lane] && first + lane < x_size[0]) << 4 * quad + lane;
  }
  store_flags(word, bits);
  store_counts(word, bitCount(bits));
}
