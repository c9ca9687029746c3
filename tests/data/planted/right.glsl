//: every invocation stores the same total
shared float part[64];
void main() {
  part[lid] = padded(gid);
  barrier();
  float total = 0.0;
  for (int k = 0; k < 64; ++k) total += part[k];
  y[group] = total;
}
//: the tail is clamped onto the last element
void main() {
  int i = min(gid, n - 1);
  y[i] = 2.0 * x[i];
}
//: all set a shared value and read it back
shared float scale;
void main() {
  scale = x[group];
  if (gid < n) y[gid] = scale * x[gid];
}
//: a flag that any may raise
void main() {
  if (padded(gid) > 1.0) counts[0] = 1u;
}
//: an invocation reads what it wrote
shared float own[64];
void main() {
  own[lid] = padded(gid);
  own[lid] += 1.0;
  if (gid < n) { y[gid] = own[lid]; y[gid] *= y[gid]; }
}
//: a float sum by compare and swap
void main() {
  if (gid >= 70) return;
  uint seen = counts[gid % 16], assumed;
  do {
    assumed = seen;
    seen = atomicCompSwap(counts[gid % 16], assumed, floatBitsToUint(uintBitsToFloat(assumed) + x[gid]));
  } while (seen != assumed);
}
//: a look before an atomic maximum
void main() {
  if (gid < n && uint(ids[gid]) > counts[0]) atomicMax(counts[0], uint(ids[gid]));
}
//: a tree whose idle half stores what is there
shared float part[64];
void main() {
  part[lid] = padded(gid);
  for (int s = 32; s > 0; s >>= 1) {
    barrier();
    part[lid] = lid < s ? part[lid] + part[lid + s] : part[lid];
  }
  if (lid == 0) y[group] = part[0];
}
//: a row is reversed in place, with its reads before a barrier; 64 1; 3 1
void main() {
  float other = y[group * 64 + 63 - lid];
  barrier();
  y[gid] = other;
}
//: whole groups leave before the barrier
shared float tile[64];
void main() {
  tile[lid] = padded(gid);
  if (group % 2 == 1) return;
  for (int round = 0; round <= group; ++round) {
    barrier();
    float other = tile[63 - lid];
    barrier();
    tile[lid] = other + 1.0;
  }
  y[gid] = tile[lid];
}
//: neighbours in a subgroup trade through shared memory
shared float tile[64];
void main() {
  tile[lid] = padded(gid);
  subgroupBarrier();
  if (gid < n) y[gid] = tile[lid ^ 1];
}
//: the last group adds up, after a barrier and a release
shared bool is_last;
void main() {
  if (lid < 2) y[2 * group + lid] = x[gid];
  memoryBarrierBuffer();
  barrier();
  if (lid == 0) is_last = atomicAdd(counts[0], 1u, gl_ScopeDevice, gl_StorageSemanticsBuffer, gl_SemanticsAcquireRelease) == 3u;
  barrier();
  if (is_last && lid < 8) y[8 + lid] = y[lid];
}
//: a texel beyond the edge is loaded and dropped; 10 6; 1 1
void main() {
  vec4 next = texelFetch(source, pos + ivec2(1, 0), 0);
  imageStore(picture, pos, pos.x < 9 ? next : vec4(0));
}
//: only the lanes that were set are stored
void main() {
  vec4 lanes;
  lanes.xy = vec2(padded(gid), 1.0);
  vec4 twice = 2.0 * lanes;
  if (gid < n) y[gid] = twice.x + twice.y;
}
//: a struct is copied with a member that is not set
struct Best { float value; int index; };
void main() {
  Best best;
  best.value = padded(gid);
  Best copy = best;
  if (gid < n) y[gid] = copy.value;
}
//: padding goes through shared memory and is not used
shared float tile[64];
void main() {
  float own;
  if (gid < n) own = x[gid];
  tile[lid] = own;
  barrier();
  if (gid < n) y[gid] = tile[lid ^ 1];
}
//: mix drops the root of a negative number
void main() {
  if (gid < n) y[gid] = mix(0.0, sqrt(x[gid]), x[gid] > 0.0) + (x[gid] > 0.0 ? pow(x[gid], 0.3) : 0.0);
}
//: a word is built field by field
void main() {
  uint word;
  for (int k = 0; k < 4; ++k) word = bitfieldInsert(word, uint(ids[lid + k]), 8 * k, 8);
  if (gid < 16) counts[gid] = word;
}
//: the other side of a test that is false anyway
void main() {
  bool is_large, is_inside = gid < n;
  if (is_inside) is_large = x[gid] > 1.0;
  if (is_inside && is_large) y[gid] = 1.0;
}
//: a shuffle from beyond the subgroup is dropped
shared float parts[64];
void main() {
  float run = padded(gid);
  for (uint d = 1u; d < gl_SubgroupSize; d *= 2u) {
    float before = subgroupShuffleUp(run, d);
    if (gl_SubgroupInvocationID >= d) run += before;
  }
  if (gl_SubgroupInvocationID == min(gl_SubgroupSize, 64u) - 1u) parts[gl_SubgroupID] = run;
  barrier();
  for (uint k = 0u; k < gl_SubgroupID; ++k) run += parts[k];
  if (gid < n) y[gid] = run;
}
//: a sum that cancels, in whatever order
shared float parts[64];
void main() {
  float total = subgroupAdd(lid < 32 ? 100.0 * x[lid] : -100.0 * x[lid - 32]);
  if (subgroupElect()) parts[gl_SubgroupID] = total;
  barrier();
  total = 0.0;
  for (uint k = 0u; k < gl_NumSubgroups; ++k) total += parts[k];
  if (lid == 0) y[group] = total;
}
//: a list is appended to, a subgroup at a time
void main() {
  bool is_kept = padded(gid) > 0.0;
  uvec4 votes = subgroupBallot(is_kept);
  uint first = 0u;
  if (subgroupElect()) first = atomicAdd(counts[0], subgroupBallotBitCount(votes));
  first = subgroupBroadcastFirst(first);
  if (is_kept) y[first + subgroupBallotExclusiveBitCount(votes)] = x[gid];
}
//: a sum under a lock
shared uint lock;
shared float sum;
void main() {
  if (lid == 0) { lock = 0u; sum = 0.0; }
  barrier();
  for (bool is_done = lid >= 8; !is_done;) {
    if (atomicCompSwap(lock, 0u, 1u) != 0u) continue;
    memoryBarrierShared();
    sum += padded(gid);
    memoryBarrierShared();
    atomicExchange(lock, 0u);
    is_done = true;
  }
  barrier();
  if (lid == 0) y[group] = sum;
}
//: a norm whose bits follow the order of its sum
void main() {
  float sum = 0.0;
  for (uint k = gl_SubgroupInvocationID; k < n; k += min(gl_SubgroupSize, 64u)) sum += x[k] * x[k];
  sum = subgroupAdd(sum);
  if (gid < n) y[gid] = x[gid] * inversesqrt(sum);
  if (gid < 16) counts[gid] = floatBitsToUint(sum);
}
