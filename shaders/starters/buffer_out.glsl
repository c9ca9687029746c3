layout(binding = 0) writeonly buffer out_Data { $element t_out[]; };

// An invocation for each element.
void main() {
  int i = int(gl_GlobalInvocationID.x);
  if (i >= t_out.length()) return;
  t_out[i] = $element($to_wide(compute(i / out_strides % out_sizes)));
}
