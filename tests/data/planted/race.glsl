//: no barrier after the tile is filled
shared float tile[64];
void main() {
  tile[lid] = padded(gid);
  // right: barrier();
  if (gid < n) y[gid] = tile[63 - lid];  // HERE
}
//: no barrier in the tree
shared float part[64];
void main() {
  part[lid] = padded(gid);
  barrier();
  for (int s = 32; s > 0; s >>= 1) {
    if (lid < s) part[lid] += part[lid + s];  // HERE
    // right: barrier();
  }
  if (lid == 0) y[group] = part[0];
}
//: the last steps are unrolled as for one warp
shared float part[64];
void main() {
  part[lid] = padded(gid);
  barrier();
  if (lid < 32) part[lid] += part[lid + 32];
  barrier();
  if (lid < 16) part[lid] += part[lid + 16];
  memoryBarrierShared();  // right: barrier();
  if (lid == 0) for (int k = 1; k < 16; ++k) part[0] += part[k];  // HERE
  if (lid == 0) y[group] = part[0];
}
//: the next tile overwrites the one in use; 8 8; 1 1
shared float a[8][8], b[8][8];
void main() {
  float sum = 0.0;
  for (int t = 0; t < 3; ++t) {
    a[pos.y][pos.x] = x[pos.y * 24 + t * 8 + pos.x];  // HERE
    b[pos.y][pos.x] = x[(t * 8 + pos.y) * 8 + pos.x];
    barrier();
    for (int k = 0; k < 8; ++k) sum += a[pos.y][k] * b[k][pos.x];
    // right: barrier();
  }
  y[pos.y * 8 + pos.x] = sum;
}
//: a scan in place
shared float run[64];
void main() {
  run[lid] = padded(gid);
  for (int d = 1; d < 64; d *= 2) {
    barrier();
    float left = lid >= d ? run[lid - d] : 0.0;
    // right: barrier();
    run[lid] += left;  // HERE
  }
  if (gid < n) y[gid] = run[lid];
}
//: softmax uses its scratch again for the sum
shared float scratch[64];
void main() {
  scratch[lid] = padded(gid);
  barrier();
  float peak = scratch[0];
  for (int k = 1; k < 64; ++k) peak = max(peak, scratch[k]);
  // right: barrier();
  scratch[lid] = exp(padded(gid) - peak);  // HERE
  barrier();
  if (gid < n) y[gid] = scratch[lid] / (scratch[0] + scratch[1]);
}
//: a histogram without atomics
void main() {
  if (gid >= n) return;
  counts[ids[gid] % 16] += 1u;  // HERE // right: atomicAdd(counts[ids[gid] % 16], 1u);
}
//: the counter is cleared while others count
shared uint positives;
void main() {
  if (lid == 0) positives = 0u;
  // right: barrier();
  if (padded(gid) > 0.0) atomicAdd(positives, 1u);  // HERE
  barrier();
  if (lid == 0) counts[group] = positives;
}
//: the count is read while others count
shared uint positives;
void main() {
  if (lid == 0) positives = 0u;
  barrier();
  if (padded(gid) > 0.0) atomicAdd(positives, 1u);
  // right: barrier();
  if (lid == 0) counts[group] = positives;  // HERE
}
//: a slot is read and then taken
void main() {
  if (gid >= n) return;
  uint slot = counts[0];  // right: uint slot = atomicAdd(counts[0], 1u);
  atomicAdd(counts[0], 1u);  // HERE // right:
  if (x[gid] > 9.0) y[slot] = x[gid];
}
//: each group adds its part to one total
void main() {
  float part = padded(gid) + padded(gid + 1);
  if (lid == 0) y[0] += part;  // HERE // right: if (lid == 0) y[group] += part;
}
//: a stencil in place
void main() {
  if (gid < 1 || gid >= n - 1) return;
  y[gid] = 0.5 * (y[gid - 1] + y[gid + 1]);  // HERE // right: y[gid] = 0.5 * (x[gid - 1] + x[gid + 1]);
}
//: a barrier is taken to hold across groups
void main() {
  if (lid == 0) y[group] = x[gid];
  memoryBarrierBuffer();
  barrier();
  if (gid == 1) y[4] = y[0] + y[3];  // HERE // right: if (gid == 1) y[4] = y[0] + x[192];
}
//: a barrier that does not cover the buffer; 64 1; 1 1
void main() {
  y[lid] = 2.0 * x[lid];
  // right: memoryBarrierBuffer();
  barrier();
  y[64 + lid] = y[63 - lid];  // HERE
}
//: the fence for buffers, where it is an image; 10 6; 1 1
void main() {
  imageStore(picture, pos, texelFetch(source, pos, 0));
  memoryBarrierBuffer();  // right: memoryBarrierImage();
  barrier();
  y[pos.y * 10 + pos.x] = imageLoad(picture, ivec2(9, 5) - pos).x;  // HERE
}
//: four invocations each set one lane of a texel; 40 1; 1 6
void main() {
  ivec2 at = ivec2(pos.x / 4, pos.y);  // right: ivec2 at = pos; if (at.x >= 10) return;
  vec4 texel = imageLoad(picture, at);
  texel[pos.x % 4] = x[pos.x];
  imageStore(picture, at, texel);  // HERE
}
//: two bytes of one word are packed by different invocations; 64 1; 1 1
void main() {
  uint code = uint(ids[lid]) << 8 * (lid % 4);
  counts[lid / 4] |= code;  // HERE // right: atomicOr(counts[lid / 4], code);
}
//: the row stride is the height; 10 6; 1 1
void main() {
  y[pos.y * 6 + pos.x] = texelFetch(source, pos, 0).x;  // HERE // right: y[pos.y * 10 + pos.x] = texelFetch(source, pos, 0).x;
}
//: the last group adds up parts that were never fenced
shared bool is_last;
void main() {
  if (lid == 0) {
    y[group] = x[gid];
    // right: memoryBarrierBuffer();
    is_last = atomicAdd(counts[0], 1u) == gl_NumWorkGroups.x - 1u;
  }
  barrier();
  if (is_last && lid == 0) y[4] = y[0] + y[1] + y[2] + y[3];  // HERE
}
//: a second store of the same value hides nothing
shared float tile[64];
void main() {
  tile[lid] = abs(padded(gid));
  tile[lid] = max(tile[lid], 0.0);
  // right: barrier();
  if (gid < n) y[gid] = tile[63 - lid];  // HERE
}
//: a fence and an atomic that nobody waits for
shared float tile[64];
void main() {
  tile[lid] = padded(gid);
  memoryBarrierShared();  // right: barrier();
  atomicAdd(counts[0], 1u);
  if (gid < n) y[gid] = tile[0];  // HERE
}
