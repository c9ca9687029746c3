// An Index has a number for each axis, innermost first: W, H, C, N, and so on.
#if RANK == 4
#define Index ivec4
const Index ORIGIN = ivec4(0);
#else
#define Index int[RANK]
const Index ORIGIN = Index(0, 0, 0, 0, 0, 0, 0, 0);
#endif

#define EACH(name, count) [[unroll]] for (int name = 0; name < (count); ++name)
#define EACH_AXIS(axis) EACH(axis, RANK)
#define EACH_LANE(lane) EACH(lane, 4)
#include "lib/numbers.glsl"

const ivec4 LANES = ivec4(0, 1, 2, 3);

// `mirror` is zero, or the last group's id in a dispatch that walks its tensors backwards.
#define group_id() uvec3(abs(ivec3(mirror[0], mirror[1], mirror[2]) - ivec3(gl_WorkGroupID)))
#define group_number() int(group_id().y * GROUPS_PER_LINE + group_id().x)
#define invocation_id() (group_id() * gl_WorkGroupSize + gl_LocalInvocationID)
#define GROUP_SIZE int(gl_WorkGroupSize.x * gl_WorkGroupSize.y * gl_WorkGroupSize.z)
#define invocation_number() (group_number() * GROUP_SIZE + int(gl_LocalInvocationIndex))

bool has_axis(int axes, int axis) { return (axes >> axis & 1) == 1; }

Index with_axis(Index at, int axis, int value) {
  at[axis] = value;
  return at;
}

Index along(int axis, int value) { return with_axis(ORIGIN, axis, value); }

Index plus(Index a, Index b) {
  EACH_AXIS(axis) a[axis] += b[axis];
  return a;
}

int inner(Index a, Index b) {
  int total = 0;
  EACH_AXIS(axis) total += a[axis] * b[axis];
  return total;
}

bool is_inside(Index at, Index size) {
  bool inside = true;
  EACH_AXIS(axis) inside = inside && uint(at[axis]) < uint(size[axis]);
  return inside;
}

// The nearest index inside. Along an axis of size 1 that is 0, which is all that broadcasting takes.
Index nearest(Index at, Index size) {
  EACH_AXIS(axis) at[axis] = max(min(at[axis], size[axis] - 1), 0);
  return at;
}

// The index with this number among `counts`, over the axes in the bit mask `axes`; `fastest` moves first.
// The slowest axis takes what is left, so a number that is too large gives an index outside.
Index unravel(int number, Index counts, int axes, int fastest) {
  Index at = ORIGIN;
  uint rest = uint(number);
  [[unroll]] for (int turn = 0; turn < RANK; ++turn) {
    int axis = turn == 0 ? fastest : turn <= fastest ? turn - 1 : turn;
    if (!has_axis(axes, axis)) continue;
    axes ^= 1 << axis;
    uint count = uint(max(counts[axis], 1));
    uint above = axes == 0 ? 0u : rest / count;
    at[axis] = int(rest - above * count);
    rest = above;
  }
  return at;
}

// The row-major number of an index.
int ravel(Index at, Index size) {
  int number = 0;
  EACH_AXIS(turn) number = number * size[RANK - 1 - turn] + at[RANK - 1 - turn];
  return number;
}

// Indexing a vector by a variable would send it through memory on some GPUs, and `?:` is a branch.
#define PICK_LANE(quad, lane) mix(mix(quad.x, quad.y, lane == 1), mix(quad.z, quad.w, lane == 3), lane > 1)
float lane_of(vec4 quad, int lane) { return PICK_LANE(quad, lane); }
int lane_of(ivec4 quad, int lane) { return PICK_LANE(quad, lane); }
uint lane_of(uvec4 quad, int lane) { return PICK_LANE(quad, lane); }
