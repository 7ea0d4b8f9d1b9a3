// Two-bit calls. A .bed's are 00 for two copies, 01 if missing, 10 for one copy and 11 for none.

#include "vector.h"

// The marked bits of a word, closed up.
INLINE uint64_t marked_bits(uint64_t word, uint64_t marks) {
#ifdef __BMI2__
    return _pext_u64(word, marks);
#else
    for (uint64_t gaps = ~marks; gaps; gaps >>= 2) {  // from the lowest call that is left out
        uint64_t below = (gaps & -gaps) - 1;
        word = (word & below) | (word >> 2 & ~below), gaps &= ~(3 * (below + 1));
    }
    return word;
#endif
}

// The calls that `wanted` marks, closed up. `kept` has room for a word more.
static inline void select_calls(const uint8_t *packed, long bytes, const uint64_t *wanted,
                                uint8_t *kept) {
    uint64_t held = 0, word = 0;
    for (long done = 0, bits = 0; done < bytes; done += 8, wanted++) {
        if (bytes - done >= 8) memcpy(&word, packed + done, 8);
        else memcpy(&word, packed + done, bytes - done);
        uint64_t calls = marked_bits(word, *wanted);
        held |= calls << bits;
        memcpy(kept, &held, 8);
        long total = bits + __builtin_popcountll(*wanted);
        held = total >= 64 ? calls >> 1 >> (63 - bits) : held;
        kept += total / 64 * 8, bits = total % 64;
    }
    memcpy(kept, &held, 8);
}
