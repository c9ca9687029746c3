//: the bounds test returns before the barrier
shared float tile[64];
void main() {
  if (gid >= n) return;  // right:
  tile[lid] = padded(gid);
  barrier();  // HERE
  if (gid < n) y[gid] = tile[lid ^ 1];
}
//: the barrier is inside the test of the tree
shared float part[64];
void main() {
  part[lid] = padded(gid);
  barrier();
  for (int s = 32; s > 0; s >>= 1) {
    if (lid < s) {
      part[lid] += part[lid + s];
      barrier();  // HERE // right:
    }
    // right: barrier();
  }
  if (lid == 0) y[group] = part[0];
}
//: a strided loop whose count differs; 64 1; 1 1
shared float tile[64];
void main() {
  for (int i = lid; i < n; i += 64) {  // right: for (int i = lid; i < n + lid; i += 64) {
    tile[lid] = padded(i);
    barrier();  // HERE
    if (i < n) y[i] = tile[0];
    barrier();
  }
}
//: each branch has a barrier of its own
shared float tile[64];
void main() {
  if (lid < 32) {
    tile[lid] = padded(gid);
    barrier();  // HERE // right:
  } else {
    tile[lid] = 0.0;
    barrier();  // HERE // right:
  }
  // right: barrier();
  if (gid < n) y[gid] = tile[63 - lid];
}
//: a helper with a barrier is called under a test
shared float first;
float broadcast(float own) {
  if (lid == 0) first = own;
  barrier();  // HERE
  return first;
}
void main() {
  if (gid < n) y[gid] = broadcast(x[gid]);  // right: float v = broadcast(padded(gid)); if (gid < n) y[gid] = v;
}
//: a masked element skips the round; 64 1; 1 1
shared float scale;
void main() {
  float sum = 0.0;
  for (int t = 0; t < 3; ++t) {
    if (lid == 0) scale = x[t];
    barrier();
    if (ids[t * 64 + lid] == 3) continue;  // right: if (ids[t * 64 + lid] != 3)
    sum += scale;
    barrier();  // HERE
  }
  y[lid] = sum;
}
