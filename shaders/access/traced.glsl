// From here on, an access to $x notes which invocation makes it, and a store does nothing else.
void trace(Index at) {
  uvec3 group = gl_WorkGroupID, groups = gl_NumWorkGroups;
  int serial = int((group.z * groups.y + group.y) * groups.x + group.x) * GROUP_SIZE + int(gl_LocalInvocationIndex);
  if (is_inside(at, ${x}_size)) store_owners(along(0, ravel(at, ${x}_size)), serial);
}

${x}_T4 trace4(Index at, int axis) {
  EACH_LANE(lane) trace(with_axis(at, axis, at[axis] + lane));
  return ${x}_T4(0);
}

#define store_$x(at, value) trace(at)
#define store4_$x(at, axis, quad) trace4(at, axis)
#define load4_$x(at, axis) trace4(at, axis)
