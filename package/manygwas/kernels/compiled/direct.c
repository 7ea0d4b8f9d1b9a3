// The exact product of 16-bit weights with 16-bit dosages, straight from the codes. Samples are in
// the lanes, and vectors of zeros are skipped. ../product.py is the reference.

#include "vector.h"

enum {
    BITS = 9,    // of a digit
    STEPS = 64,  // for which an int32 lane then has room
    WORDS = WIDTH / 2,
    TILE = STEPS * WORDS,
    SPACE = STEPS + 2,  // between planes, so that they do not compete for places in the cache
    PLANES = 6,  // with a pair of rows each, their sums fill the registers
};

// One digit of each code, or `folded` of code x (most - code). One above `most` is missing.
// It is `wide` if it may need the product's high half.
INLINE void take_digit(const bool folded, const bool wide, const int shift,
                       const uint16_t *restrict codes, long count, uint16_t most,
                       uint16_t *restrict digits) {
    for (long n = 0; n < count; n++) {
        uint16_t code = codes[n] > most ? 0 : codes[n], other = most - code;
        uint16_t low = folded ? (uint32_t)code * other : code;
        uint16_t high = wide ? (uint32_t)code * other >> 16 : 0;
        uint16_t digit =
            shift < 16 ? low >> shift % 16 | high << (16 - shift % 16) : high >> shift % 16;
        digits[n] = digit & ((1 << BITS) - 1);
    }
}

// A pair of rows' sums with each plane, lane by lane, as low + 65536 x high.
typedef struct {
    Vector low[PLANES][2], high[PLANES][2];
} Kept;

// Meanwhile it fetches the same samples of some `later` variants.
INLINE void add_pair(const Vector *digits, const Vector *words, const uint8_t *listed, long count,
                     Kept *kept, const uint16_t *const *later, long fetched) {
    Vector held[PLANES][2];
    UNROLLED for (int p = 0; p < PLANES; p++) held[p][0] = held[p][1] = spread(0);
    for (long n = 0; n < count; n++) {
        const Vector *own = digits + listed[n], *pair = words + 2 * listed[n];
        Vector first = loaded(pair), second = loaded(pair + 1);
        for (long k = 0; k < fetched; k++) __builtin_prefetch(later[k] + WORDS * listed[n], 0, 2);
        UNROLLED for (int p = 0; p < PLANES; p++) {
            Vector digit = loaded(own + p * SPACE);
            held[p][0] = dot_words(held[p][0], digit, first);
            held[p][1] = dot_words(held[p][1], digit, second);
        }
    }
    UNROLLED for (int p = 0; p < PLANES; p++)
        UNROLLED for (int r = 0; r < 2; r++)
            kept->low[p][r] += held[p][r] & 0xffff, kept->high[p][r] += held[p][r] >> 16;
}

// kept (groups of PLANES, pairs) += the products with the `levels` planes of each variant, in that
// `order`. codes: (variants, samples); words: (tiles, pairs, STEPS, 2 rows, WORDS).
void multiply_codes(const uint16_t *codes, long samples, const int64_t *order, long variants,
                    long most, bool folded, long levels, const Vector *words, long pairs,
                    Kept *kept) {
    uint16_t digits[PLANES][SPACE * WORDS] __attribute__((aligned(WIDTH)));
    const Vector *vectors = (const Vector *)digits;
    uint8_t listed[STEPS + 1];
    long group = (PLANES + levels - 1) / levels, each = (group + pairs - 1) / pairs;  // variants
    for (long first = 0; first < samples; first += TILE, words += pairs * 2 * STEPS) {
        long length = MIN(TILE, samples - first);
        Kept *own = kept;
        memset(digits, 0, sizeof digits);
        for (long top = 0; top < variants * levels; top += PLANES, own += pairs) {
            long count = 0;
            for (long p = 0; p < MIN(PLANES, variants * levels - top); p++) {
                long variant = (top + p) / levels, level = (top + p) % levels;
                const uint16_t *row = codes + order[variant] * samples + first;
#define TAKE(folded, wide, n) take_digit(folded, wide, n * BITS, row, length, most, digits[p])
                if (!folded) level ? TAKE(false, false, 1) : TAKE(false, false, 0);
                else if (!level) TAKE(true, false, 0);
                else if (level == 1) most < 512 ? TAKE(true, false, 1) : TAKE(true, true, 1);
                else level > 2 ? TAKE(true, true, 3) : TAKE(true, true, 2);
            }
            for (long step = 0; step < STEPS; step++) {
                Vector any = vectors[step];
                UNROLLED for (int p = 1; p < PLANES; p++) any |= vectors[p * SPACE + step];
                listed[count] = step, count += nonzero_lanes(any) != 0;
            }
            const uint16_t *later[PLANES];
            for (long k = 0, next = (top + PLANES) / levels; k < group; k++)
                later[k] = codes + order[MIN(next + k, variants - 1)] * samples + first;
            for (long pair = 0, done = 0; count && pair < pairs; pair++) {
                long fetched = MIN(each, group - done);
                const Vector *rows = words + pair * 2 * STEPS;
                add_pair(vectors, rows, listed, count, own + pair, later + done, fetched);
                done += fetched;
            }
        }
    }
}
