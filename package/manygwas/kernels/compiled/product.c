// The exact product of int8 limbs with a plane of unsigned digits. Runs of zeros, as in rare
// variants and missing calls, are skipped. ../product.py is the reference.

#include "tile.h"

enum {
    CHUNK = 256,         // groups; a batch of variants and a strip then stay in the L2 cache
    BATCH = 384,         // variants
    SPARSE = CHUNK / 3,  // with fewer nonzero groups than this, listing them is faster
};

const long strip = STRIP, batch = BATCH, digit_bits = DIGIT_BITS;

#if WIDTH == 16
bool is_supported(void) { return true; }
#else
// Compiled for any x86 processor, since it decides whether the rest may run.
#define HAS __builtin_cpu_supports
__attribute__((target("no-avx,no-bmi2"))) bool is_supported(void) {
    bool wide = HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl");
    return HAS("avx2") && HAS("bmi2") && (WIDTH < 64 || wide) &&
           (DIGIT_BITS < 8 || HAS("avx512vnni"));
}
#endif

// How many groups are not zero. They are listed if they are few.
static long list_groups(const uint8_t *digits, long groups, uint8_t *listed) {
    unsigned masks[CHUNK / LANES];
    long count = 0;
    for (long v = 0; v < groups / LANES; v++)
        count += __builtin_popcount(masks[v] = nonzero_lanes(((const Vector *)digits)[v]));
    for (long v = 0; count < SPARSE && v < groups / LANES; v++)
        for (unsigned mask = masks[v]; mask; mask &= mask - 1)
            *listed++ = v * LANES + __builtin_ctz(mask);
    return count;
}

INLINE void multiply_chunk(const bool words, const Vector *limbs, long limb_rows, long groups,
                           long first, const uint8_t *plane, long variants, long stride, long safe,
                           Vector *sums) {
    uint8_t listed[BATCH][SPARSE];
    long counts[BATCH], dense[BATCH], sparse[BATCH], denses = 0, sparses = 0;
    long count = MIN(CHUNK, groups - first);
    plane += 4 * first;
    for (long variant = 0; variant < variants; variant++) {
        for (long byte = 0; variant + 2 < variants && byte < 4 * count; byte += 64)
            __builtin_prefetch(plane + (variant + 2) * stride + byte);
        counts[variant] = list_groups(plane + variant * stride, count, listed[variant]);
        if (counts[variant] >= SPARSE || counts[variant] == count) dense[denses++] = variant;
        else if (counts[variant]) sparse[sparses++] = variant;
    }
    for (long top = 0; top < limb_rows; top += STRIP, sums += 4 * BATCH * (1 + words)) {
        const Vector *lanes = limbs + top / LANES * groups + 4 * first;
        // The next strip comes from main memory, a little with each variant.
        const char *next = (const char *)(top + STRIP < limb_rows ? lanes + 4 * groups
                                                                  : limbs + 4 * (first + CHUNK));
        const char *end = next + 4 * CHUNK * sizeof(Vector);
        long vectors = MIN(4, (limb_rows - top + LANES - 1) / LANES);
        long lines = MIN(8, (end - next) / 64 / variants + 1);
        const uint8_t *by_row[ROWS];
        Vector *targets[ROWS];
        for (long done = 0, rows; done < denses + sparses; done += rows) {
            rows = denses - done >= ROWS ? ROWS : 1;
            long variant = 0;
            for (long r = 0; r < rows; r++) {
                variant = done < denses ? dense[done + r] : sparse[done - denses];
                by_row[r] = plane + variant * stride, targets[r] = sums + 4 * variant;
            }
            for (long line = 0; line < rows * lines && next < end; line++, next += 64)
                __builtin_prefetch(next, 0, 2);
#define TILES(n, which, many)                                                                   \
    tiles(n, vectors, true, 4 * BATCH * words, by_row, lanes, which, many, safe, targets, NULL, \
          NULL)
            if (rows == ROWS) TILES(ROWS, NULL, count);
            else if (done < denses) TILES(1, NULL, count);
            else TILES(1, listed[variant], counts[variant]);
        }
    }
}

// out (rows, variants) += place x weights @ plane.T, where no digit of the plane exceeds `largest`.
// limbs: (strips, groups, STRIP, 4), the rows of each level in turn; sums: room for BATCH of those.
void multiply(const Vector *limbs, long rows, long levels, long groups, const uint8_t *plane,
              long variants, long stride, long largest, double place, int32_t *sums, double *out) {
    long limb_rows = rows * levels, strips = (limb_rows + STRIP - 1) / STRIP;
    for (long start = 0; start < variants; start += BATCH) {
        long some = MIN(BATCH, variants - start);
        for (long segment = 0; segment < groups; segment += SEGMENT) {
            memset(sums, 0, strips * BATCH * STRIP * sizeof *sums);
            for (long first = segment; first < MIN(groups, segment + SEGMENT); first += CHUNK)
                multiply_chunk(false, limbs, limb_rows, groups, first, plane + start * stride, some,
                               stride, safe_groups(largest), (Vector *)sums);
            for (long row = 0; row < limb_rows; row++) {
                const int32_t *column = sums + row / STRIP * BATCH * STRIP + row % STRIP;
                double *target = out + row % rows * variants + start;
                double scale = place * (1L << 8 * (row / rows));
                for (long variant = 0; variant < some; variant++)
                    target[variant] += scale * column[variant * STRIP];
            }
        }
    }
}

// As `multiply` with one level, for int16 weights and a plane of int16 digits. `stride` is in
// bytes, and `sums` has twice the room.
void multiply_words(const Vector *words, long rows, long groups, const uint8_t *plane,
                    long variants, long stride, long largest, double place, int32_t *sums,
                    double *out) {
    long strips = (rows + STRIP - 1) / STRIP, safe = INT32_MAX / (2 * 32768 * largest);
    for (long start = 0; start < variants; start += BATCH) {
        long some = MIN(BATCH, variants - start);
        for (long segment = 0; segment < groups; segment += SEGMENT) {
            memset(sums, 0, 2 * strips * BATCH * STRIP * sizeof *sums);
            for (long first = segment; first < MIN(groups, segment + SEGMENT); first += CHUNK)
                multiply_chunk(true, words, rows, groups, first, plane + start * stride, some,
                               stride, safe, (Vector *)sums);
            for (long row = 0; row < rows; row++) {
                const int32_t *low = sums + row / STRIP * 2 * BATCH * STRIP + row % STRIP;
                double *target = out + row * variants + start;
                for (long variant = 0; variant < some; variant++, low += STRIP)
                    target[variant] += place * (low[0] + 65536.0 * low[BATCH * STRIP]);
            }
        }
    }
}
