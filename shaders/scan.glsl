// Running totals over axis 1 of row-major [outer, length, inner] buffers. An invocation takes BLOCK elements.
// A longer row first leaves each block's total, and those totals, scanned, come back as `carried`.
void main() {
  int blocks = (x_size[1] + BLOCK - 1) / BLOCK;
  Index counts = with_axis(x_size, 1, blocks), own = unravel(invocation_number(), counts, 7, 0);
  if (!is_inside(own, counts)) return;
  out_T total = out_T(PRODUCT ? 1 : 0);
#ifdef HAS_carried
  total = load_carried(own);
#endif
  for (int i = own[1] * BLOCK; i < min((own[1] + 1) * BLOCK, x_size[1]); ++i) {
    Index at = with_axis(own, 1, REVERSE ? x_size[1] - 1 - i : i);
    out_T before = total, value = out_T(load_x(at));
    total = PRODUCT ? total * value : total + value;
    if (!TOTALS_ONLY) store_out(at, EXCLUSIVE ? before : total);
  }
  if (TOTALS_ONLY) store_out(own, total);
}
