#version 450
// Finds a device's limits. With no rounds it only copies; with many, multiply-adds are nearly all that it does.

layout(local_size_x_id = 0, local_size_y_id = 1, local_size_z_id = 2) in;
layout(constant_id = 3) const int ROUNDS = 1;
layout(constant_id = 4) const int CHAINS = 1;  // independent, so that none waits for its own last result

layout(binding = 0) writeonly buffer Out { vec4 results[]; };
layout(binding = 1) readonly buffer In { vec4 sources[]; };

void main() {
  uint at = gl_GlobalInvocationID.y * gl_NumWorkGroups.x * gl_WorkGroupSize.x + gl_GlobalInvocationID.x;
  if (ROUNDS == 0) {
    results[at] = sources[at];
    return;
  }
  vec4 factor = 0.5 + vec4(at, at + 1, at + 2, at + 3) * 1e-9, chains[CHAINS], total = vec4(0);
  for (int chain = 0; chain < CHAINS; ++chain) chains[chain] = factor + chain;
  for (int step = 0; step < ROUNDS; ++step) {
    for (int chain = 0; chain < CHAINS; ++chain) chains[chain] = fma(chains[chain], factor, vec4(1));
  }
  for (int chain = 0; chain < CHAINS; ++chain) total += chains[chain];
  results[at] = total;
}
