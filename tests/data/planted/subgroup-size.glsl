//: one subgroup is taken for the whole group
shared float parts[64];
void main() {
  float total = subgroupAdd(padded(gid));  // HERE
  // right: if (subgroupElect()) parts[gl_SubgroupID] = total;
  // right: barrier();
  // right: total = 0.0;
  // right: for (uint k = 0u; k < gl_NumSubgroups; ++k) total += parts[k];
  if (lid == 0) y[group] = total;
}
//: a warp has 32 lanes
shared float parts[64];
void main() {
  float total = subgroupAdd(padded(gid));  // HERE
  if (lid % 32 == 0) parts[lid / 32] = total;  // right: if (subgroupElect()) parts[gl_SubgroupID] = total;
  barrier();
  total = 0.0;
  for (int k = 0; k < 2; ++k) total += parts[k];  // right: for (uint k = 0u; k < gl_NumSubgroups; ++k) total += parts[k];
  if (lid == 0) y[group] = total;
}
//: room for four subgroups
shared float parts[4];  // right: shared float parts[64];
void main() {
  float peak = subgroupMax(padded(gid));
  if (subgroupElect()) parts[gl_SubgroupID] = peak;  // HERE
  barrier();
  for (uint k = 0u; k < gl_NumSubgroups; ++k) peak = max(peak, parts[k]);
  if (lid == 0) y[group] = peak;
}
//: the second stage fits one subgroup
shared float parts[64];
void main() {
  float total = subgroupAdd(padded(gid));  // HERE
  if (subgroupElect()) parts[gl_SubgroupID] = total;
  barrier();
  total = 0.0;
  uint k = gl_SubgroupInvocationID;
  if (k < gl_NumSubgroups) total += parts[k];  // right: for (; k < gl_NumSubgroups; k += gl_SubgroupSize) total += parts[k];
  total = subgroupAdd(total);  // HERE
  if (lid == 0) y[group] = total;
}
//: a ballot fits one word
void main() {
  uvec4 votes = subgroupBallot(padded(gid) > 0.0);  // HERE
  if (subgroupElect()) atomicAdd(counts[0], uint(bitCount(votes.x)));  // right: if (subgroupElect()) atomicAdd(counts[0], subgroupBallotBitCount(votes));
}
//: a subgroup's barrier for 32 neighbours
shared float tile[64];
void main() {
  tile[lid] = padded(gid);
  subgroupBarrier();  // right: barrier();
  if (gid < n) y[gid] = tile[lid ^ 16];  // HERE
}
//: a butterfly from 16 down
void main() {
  float peak = padded(gid);
  for (uint d = 16u; d > 0u; d /= 2u)  // right: for (uint d = 2u; d > 0u; d /= 2u)
    peak = max(peak, subgroupShuffleXor(peak, d));  // HERE
  if (gid < n) y[gid] = peak;
}
