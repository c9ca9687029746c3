layout(binding = $binding) $access buffer ${x}_Elements { $element ${x}_elements[]; };
layout(binding = $binding) $access buffer ${x}_Quads { $quad ${x}_quads[]; };

// Where this invocation's quad starts, in a dispatch with one invocation for each.
bool own_quad_$x(out Index at) {
  Index quads = with_axis(${x}_size, ${x}_PACKED, (${x}_size[${x}_PACKED] + 3) >> 2);
  at = unravel(invocation_number(), quads, (1 << ${x}_RANK) - 1 | 1, ${x}_PACKED);
  bool inside = is_inside(at, quads);
  at[${x}_PACKED] *= 4;
  return inside;
}
