// Where an element of a gather's result, or of a scatter's values, lies in the indexed tensor.
//
// EACH_INDEX applies a macro to each index tensor and the axis that it indexes. Its own axis 0 is axis SHIFT of `at`.
// An axis in the mask FOLLOWING follows the axis of `at` that FOLLOWS holds for it, in four bits each.
#include "lib/alarm.glsl"

// False, with the alarm raised, if an index is out of range.
bool locate(Index at, Index size, out Index place) {
  Index among_indices = ORIGIN;
  EACH_AXIS(axis) {
    if (axis + SHIFT < RANK) among_indices[axis] = at[min(axis + SHIFT, RANK - 1)];
    place[axis] = has_axis(FOLLOWING, axis) ? at[FOLLOWS >> 4 * axis & 15] : 0;
  }
#define LOOK_UP(indices, axis)                                       \
  {                                                                  \
    int index = load_##indices(among_indices);                       \
    place[axis] = WRAPS && index < 0 ? index + size[axis] : index;   \
    if (uint(place[axis]) >= uint(size[axis])) {                     \
      raise_alarm(index);                                            \
      return false;                                                  \
    }                                                                \
  }
  EACH_INDEX(LOOK_UP)
  return true;
}
