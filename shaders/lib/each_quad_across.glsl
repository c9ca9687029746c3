// `main` for a copy that defines `compute4`. If its source lies in memory along the output's axis ACROSS, neighbouring
// invocations go down strips of the output, so that both sides use whole cache lines. Otherwise ACROSS is -1.
bool own_quad_in_strip(out Index at) {
  int number = invocation_number(), across = max(ACROSS, 0);
  Index strips = with_axis(out_size, out_PACKED, (out_size[out_PACKED] + 4 * STRIP - 1) / (4 * STRIP));
  int rest = int(uint(number / STRIP) / uint(out_size[across]));
  at = unravel(rest, strips, (1 << RANK) - 1 ^ 1 << across, out_PACKED);
  at[across] = number / STRIP - rest * out_size[across];
  at[out_PACKED] = 4 * (at[out_PACKED] * STRIP + number % STRIP);
  return is_inside(at, out_size);
}

void main() {
  Index at;
  if (ACROSS < 0 ? own_quad_out(at) : own_quad_in_strip(at)) store4_out(at, out_PACKED, out_T4(compute4(at)));
}
