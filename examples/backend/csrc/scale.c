// The kernel for the cpu target. It takes two values at a time.
//
// PLANTED BUG: with an odd count it reads one value past the end. The value is never used, so only ASan notices.
int scale(REAL* values, long count, REAL factor) {
  for (long i = 0; i < count; i += 2) {
    volatile REAL pair[2] = {values[i], values[i + 1]};
    values[i] = pair[0] * factor;
    if (i + 1 < count) values[i + 1] = pair[1] * factor;
  }
  return 0;
}
