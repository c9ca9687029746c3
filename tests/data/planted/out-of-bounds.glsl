//: the test is off by one
void main() {
  if (gid > n) return;  // right: if (gid >= n) return;
  y[gid] = 1.0;  // HERE
}
//: the neighbour before the first
void main() {
  if (gid >= n) return;
  y[gid] = x[gid] - x[gid - 1];  // HERE // right: y[gid] = x[gid] - x[max(gid - 1, 0)];
}
//: an unsigned index wraps
void main() {
  uint i = gl_GlobalInvocationID.x;
  if (i >= n) return;
  float before = i - 1u >= 0u ? x[i - 1u] : 0.0;  // HERE // right: float before = i >= 1u ? x[i - 1u] : 0.0;
  y[i] = before;
}
//: the stride is in bytes, far outside
void main() {
  if (gid >= n) return;
  y[gid] = x[gid % 50 + gid / 50 * 200000];  // HERE // right: y[gid] = x[gid % 50 + gid / 50 * 50];
}
//: the load comes before the test
void main() {
  float own = x[gid];  // HERE // right: float own = x[min(gid, n - 1)];
  if (gid < n) y[gid] = own;
}
//: the shared array has no room for the halo
shared float tile[64];  // right: shared float tile[66];
void main() {
  tile[lid + 1] = padded(gid);  // HERE
  if (lid == 0) tile[0] = padded(gid - 1);
  barrier();
  if (gid < n) y[gid] = tile[lid];
}
//: the inner index runs into the next row; 8 8; 1 1
shared float tile[9][8];
void main() {
  tile[pos.y][pos.x] = x[pos.y * 8 + pos.x];
  if (pos.y == 0) tile[8][pos.x] = 0.0;
  barrier();
  y[pos.y * 8 + pos.x] = tile[pos.y][pos.x + 1];  // HERE // right: y[pos.y * 8 + pos.x] = tile[pos.y][(pos.x + 1) % 8];
}
//: a local array is a tap short
void main() {
  if (gid >= n) return;
  float taps[4];  // right: float taps[5];
  for (int k = 0; k <= n / 50; ++k) taps[k] = padded(gid + k);  // HERE
  y[gid] = taps[0] + taps[3];
}
//: an id is the size of the table
void main() {
  if (gid < n) atomicAdd(counts[ids[gid]], 1u);  // HERE // right: if (gid < n) atomicAdd(counts[min(ids[gid], 15)], 1u);
}
//: a lane of a vector by the whole index
void main() {
  if (gid >= 40) return;
  vec4 texel = texelFetch(source, ivec2(gid / 4, 0), 0);
  y[gid] = texel[gid];  // HERE // right: y[gid] = texel[gid % 4];
}
//: a blur counts on zeros beyond the image; 10 6; 1 1
void main() {
  vec4 sum = vec4(0);
  for (int dx = -1; dx <= 1; ++dx) {
    ivec2 at = pos + ivec2(dx, 0);  // right: ivec2 at = ivec2(clamp(pos.x + dx, 0, 9), pos.y);
    sum += texelFetch(source, at, 0);  // HERE
  }
  imageStore(picture, pos, sum / 3.0);
}
//: only one axis is tested; 8 8; 2 1
void main() {
  if (pos.x >= imageSize(picture).x) return;  // right: if (any(greaterThanEqual(pos, imageSize(picture)))) return;
  imageStore(picture, pos, vec4(1));  // HERE
}
