/* BLAKE2b (RFC 7693) with a digest of 16 bytes. An image need not have the headers of a library for it. */
#include <stdint.h>
#include <string.h>

typedef struct { uint64_t words[2]; } digest;

static const uint64_t first_state[8] = {
    0x6a09e667f3bcc908, 0xbb67ae8584caa73b, 0x3c6ef372fe94f82b, 0xa54ff53a5f1d36f1,
    0x510e527fade682d1, 0x9b05688c2b3e6c1f, 0x1f83d9abfb41bd6b, 0x5be0cd19137e2179};

static void compress_block(uint64_t *state, const uint64_t *block, uint64_t done, int last) {
  static const char orders[10][17] = {"0123456789:;<=>?", ">:489?=61<02;753", ";8<052?=:>367194", "7931=<;>265:40?8",
                                      "905724:?>1;<683=", "2<6:0;834=75?>19", "<51?>=4:0763928;", "=;7><13950?4862:",
                                      "6?>9;308<2=714:5", ":2847615?;9>3<=0"}; /* From '0' on, as numbers. */
  uint64_t v[16];
  memcpy(v, state, 64), memcpy(v + 8, first_state, 64);
  v[12] ^= done, v[14] ^= last ? ~0ULL : 0;
#define ROTATE(word, by) word = word >> by | word << (64 - by)
#define ADD(a, b, c, d, index, first, second) \
  v[a] += v[b] + block[*(index) - '0'], v[d] ^= v[a], ROTATE(v[d], first), \
  v[c] += v[d], v[b] ^= v[c], ROTATE(v[b], second)
#define MIX(a, b, c, d, at) ADD(a, b, c, d, order + at, 32, 24), ADD(a, b, c, d, order + at + 1, 16, 63)
  for (int round = 0; round < 12; round++) {
    const char *order = orders[round % 10];
    MIX(0, 4, 8, 12, 0), MIX(1, 5, 9, 13, 2), MIX(2, 6, 10, 14, 4), MIX(3, 7, 11, 15, 6);
    MIX(0, 5, 10, 15, 8), MIX(1, 6, 11, 12, 10), MIX(2, 7, 8, 13, 12), MIX(3, 4, 9, 14, 14);
  }
  for (int i = 0; i < 8; i++) state[i] ^= v[i] ^ v[i + 8];
}

static digest hash(const void *data, size_t size) {
  uint64_t state[8], block[16];
  memcpy(state, first_state, 64);
  state[0] ^= 0x01010000 | sizeof(digest);
  size_t done = 0;
  do {
    size_t part = size - done < 128 ? size - done : 128;
    if (part < 128) memset(block, 0, 128);
    memcpy(block, (const char *)data + done, part);
    done += part;
    compress_block(state, block, done, done == size);
  } while (done < size);
  return (digest){{state[0], state[1]}};
}
