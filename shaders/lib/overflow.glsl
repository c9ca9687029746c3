// Tell the host of an int64 that the device's 32 bits cannot hold, and roughly what it is.
void raise_overflow(float estimate) {
  store_overflow(along(0, 0), 1);
  store_overflow(along(0, 1), floatBitsToInt(estimate));
}

// Sums and products that wrap are still right modulo 2^32, whatever their partial results were. So a result is wrong just
// if it is 2^32 or more from the true one, and the same arithmetic in floats comes near enough to tell.
// An estimate of NaN passes: it is a product that overflowed and then met a zero.
void check_fits(int result, float estimate) {
  if (abs(estimate - float(result)) > 2147483648.0) raise_overflow(estimate);
}

// A float that not even an int64 holds has no defined cast. Models that make one, as T5 does, go on to discard it.
void check_cast(float a) {
  if ((a >= 2147483648.0 || a < -2147483648.0) && abs(a) < 9223372036854775808.0) raise_overflow(a);
}
