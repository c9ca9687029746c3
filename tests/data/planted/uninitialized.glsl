//: the sum does not start at zero
void main() {
  if (gid >= n) return;
  float sum;  // right: float sum = 0.0;
  for (int k = 0; k < 3; ++k) sum += padded(gid + k);  // HERE
  y[gid] = sum;
}
//: the tail of the tile is never filled
shared float part[64];
void main() {
  if (gid < n) part[lid] = x[gid];  // right: part[lid] = padded(gid);
  barrier();
  float total = 0.0;
  for (int k = 0; k < 64; ++k) total += part[k];  // HERE
  if (lid == 0) y[group] = total;
}
//: the shared histogram is not cleared
shared uint bins[16];
void main() {
  // right: if (lid < 16) bins[lid] = 0u;
  barrier();
  if (gid < n) atomicAdd(bins[ids[gid] % 16], 1u);  // HERE
  barrier();
  if (lid < 16) atomicAdd(counts[lid], bins[lid]);  // HERE
}
//: no branch sets it for zero
void main() {
  if (gid >= n) return;
  float slope;
  if (ids[gid] > 8) slope = 1.0;
  else if (ids[gid] < 8) slope = 0.1;  // right: else slope = 0.1;
  y[gid] = slope * x[gid];  // HERE
}
//: the last lanes of the texel are left; 10 6; 1 1
void main() {
  vec4 texel;  // right: vec4 texel = vec4(0);
  for (int lane = 0; lane < 3; ++lane) texel[lane] = x[pos.x * 3 + lane];
  imageStore(picture, pos, texel);  // HERE
}
//: the best index, if nothing beats the first
void main() {
  if (gid >= n - 4) return;
  int best;  // right: int best = 0;
  float peak = x[gid];
  for (int k = 1; k < 4; ++k) if (x[gid + k] > peak) { peak = x[gid + k]; best = k; }
  y[gid] = x[gid + best];  // HERE
}
//: a flag decides a branch
void main() {
  if (gid >= n) return;
  bool found;  // right: bool found = false;
  for (int k = 0; k < 4; ++k) if (ids[k] == ids[gid]) found = true;
  if (!found) y[gid] = 1.0;  // HERE
}
//: an out parameter is read
void add_to(out float total, float term) {  // right: void add_to(inout float total, float term) {
  total += term;  // HERE
}
void main() {
  float total = 0.0;
  add_to(total, padded(gid));
  if (gid < n) y[gid] = total;
}
//: garbage times zero
shared float tile[64];
void main() {
  if (gid < n) tile[lid] = x[gid];
  barrier();
  int next = (lid + 1) % 64;
  bool is_inside = group * 64 + next < n;
  float term = tile[next] * float(is_inside);  // HERE // right: float term = mix(0.0, tile[next], is_inside);
  if (gid < n) y[gid] = term;
}
//: half of the accumulators are cleared
void main() {
  if (gid >= 25) return;
  float sums[8];
  for (int k = 0; k < 4; ++k) sums[k] = 0.0;  // right: for (int k = 0; k < 8; ++k) sums[k] = 0.0;
  for (int k = 0; k < 8; ++k) sums[k] += x[gid * 8 + k];  // HERE
  for (int k = 0; k < 8; ++k) y[gid * 8 + k] = sums[k];
}
