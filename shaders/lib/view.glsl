// Each axis of x follows one axis of the view: x's position is `start + step * position`.
// FOLLOWS holds that axis for each axis of x, in four bits each.
Index source_of(Index at) {
  Index source;
  EACH_AXIS(axis) source[axis] = start[axis] + step[axis] * at[FOLLOWS >> 4 * axis & 15];
  return source;
}
