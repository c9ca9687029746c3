#version 450
// y = max(x, 0), with an invocation for each element.
layout(local_size_x = 16) in;
layout(binding = 0) writeonly buffer Result { float y[]; };
layout(binding = 1) readonly buffer Input { float x[]; };
layout(push_constant) uniform Sizes { int numel; };

void main() {
  int i = WATCH(int(gl_GlobalInvocationID.x));
  if (WATCH(i > numel)) return;  // right: if (i >= numel) return;
  y[i] = max(x[i], 0.0);
}
