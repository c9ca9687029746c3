// Each quad of x goes to the piece that it lies in along AXIS. EACH_PART applies a macro to their names and starts.
void main() {
  Index at;
  if (!own_quad_x(at)) return;
  x_T4 quad = load4_x(at, x_PACKED);

#define GIVE(piece, first) \
  if (uint(at[AXIS] - first) < uint(piece##_size[AXIS])) store4_##piece(with_axis(at, AXIS, at[AXIS] - first), x_PACKED, quad);
  EACH_PART(GIVE)
}
