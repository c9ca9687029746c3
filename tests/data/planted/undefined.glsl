//: a square by pow
void main() {
  if (gid >= n) return;
  y[gid] = pow(x[gid] - 0.5, 2.0);  // HERE // right: y[gid] = pow(abs(x[gid] - 0.5), 2.0);
}
//: a mask of all 32 bits
void main() {
  if (gid >= 16) return;
  uint bits = uint(gid + 17);
  counts[gid] = (1u << bits) - 1u;  // HERE // right: counts[gid] = ~0u >> (32u - bits);
}
//: a rotation by nothing
void main() {
  if (gid >= 16) return;
  uint word = floatBitsToUint(x[gid]), by = uint(gid);
  counts[gid] = word << by | word >> (32u - by);  // HERE // right: counts[gid] = word << by | word >> ((32u - by) & 31u);
}
//: clamp takes its value last
void main() {
  if (gid >= n) return;
  y[gid] = clamp(0.0, 1.0, x[gid]);  // HERE // right: y[gid] = clamp(x[gid], 0.0, 1.0);
}
//: a variance that cancels below zero
void main() {
  if (gid >= n) return;
  float a = 1000.0 + x[gid] * 1e-3, b = 1000.0, mean = (a + b) / 2.0, variance = (a * a + b * b) / 2.0 - mean * mean;
  y[gid] = sqrt(variance);  // HERE // right: y[gid] = sqrt(max(variance, 0.0));
}
//: the logarithm of a relu
void main() {
  if (gid >= n) return;
  y[gid] = log(max(x[gid], 0.0));  // HERE // right: y[gid] = log(max(x[gid], 1e-9));
}
//: a mean over an empty window
void main() {
  if (gid >= 16) return;
  int count = gid % 4;  // right: int count = gid % 4 + 1;
  counts[gid] = uint(ids[gid] / count);  // HERE
}
//: wrapping round with a negative remainder
void main() {
  if (gid >= n) return;
  y[gid] = x[(gid - 3) % n];  // HERE // right: y[gid] = x[(gid - 3 + n) % n];
}
//: a negative float becomes a code
void main() {
  if (gid >= 16) return;
  counts[gid] = uint(x[gid] * 100.0);  // HERE // right: counts[gid] = uint(clamp(x[gid] * 100.0, 0.0, 255.0));
}
//: a cosine just over one
void main() {
  if (gid >= n) return;
  float cosine = x[gid] * 1.0001 / abs(x[gid]);
  y[gid] = acos(cosine);  // HERE // right: y[gid] = acos(clamp(cosine, -1.0, 1.0));
}
//: a falling edge by smoothstep
void main() {
  if (gid >= n) return;
  y[gid] = smoothstep(1.0, 0.0, x[gid]);  // HERE // right: y[gid] = 1.0 - smoothstep(0.0, 1.0, x[gid]);
}
//: a field that ends past the word
void main() {
  if (gid >= 16) return;
  counts[gid] = bitfieldExtract(floatBitsToUint(x[gid]), 4 * gid, 4);  // HERE // right: counts[gid] = bitfieldExtract(floatBitsToUint(x[gid]), 4 * (gid % 8), 4);
}
//: a shuffle from a lane that has left
void main() {
  if (gid >= n - 1) return;  // right:
  float other = subgroupShuffleXor(padded(gid), 1u);  // HERE
  if (gid < n) y[gid] = other;
}
