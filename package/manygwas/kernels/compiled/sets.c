// Exact products over sets of samples, such as those that each trait lacks. Each set has weights
// of its own. `Planes.add_sets` in ../planes.py is the reference.

#include "tile.h"

enum { RUN = 96, BATCH = 256 };  // groups that stay in the L1 cache, and variants in the last one

// by_sample (strips, samples, STRIP) from plane (variants, samples), with zeros for the padding.
// Four rounds of zips transpose each 16 bytes of 16 vectors.
void transpose(const uint8_t *plane, long variants, long samples, long stride, uint8_t *by_sample) {
    for (long start = 0; start < variants; start += STRIP, by_sample += samples * STRIP)
        for (long sample = 0; sample < samples; sample += WIDTH)
            for (long top = 0; top < STRIP; top += 16) {
                Vector a[16], b[16];
                for (long r = 0, variant = start + top; r < 16; r++, variant++)
                    a[r] = variant < variants ? *(const Vector *)(plane + variant * stride + sample)
                                              : spread(0);
                UNROLLED for (int round = 0; round < 4; round++) {
                    UNROLLED for (int r = 0; r < 8; r++) {
                        b[2 * r] = zip_bytes(a[r], a[r + 8], 0);
                        b[2 * r + 1] = zip_bytes(a[r], a[r + 8], 1);
                    }
                    memcpy(a, b, sizeof a);
                }
                for (long part = 0; part < WIDTH; part += 16)
                    for (long r = 0; r < 16; r++)
                        memcpy(by_sample + (sample + part + r) * STRIP + top,
                               (char *)(a + r) + part, 16);
            }
}

// One group a lane, from 4 samples' rows. Lane 4 i + j of vector v gets variant 16 i + 4 v + j.
INLINE void interleave(const Vector *by_sample, const int32_t *samples, Vector *lanes) {
    Vector a = by_sample[samples[0]], b = by_sample[samples[1]];
    Vector c = by_sample[samples[2]], d = by_sample[samples[3]];
    UNROLLED for (int half = 0; half < 2; half++) {
        Vector first = zip_bytes(a, b, half), second = zip_bytes(c, d, half);
        lanes[2 * half] = zip_words(first, second, 0);
        lanes[2 * half + 1] = zip_words(first, second, 1);
    }
}

// sums (limb_rows, STRIP) += one run of a set, while the `upcoming` samples are fetched.
static void multiply_run(const uint8_t *limbs, long limb_rows, long width, const int32_t *samples,
                         long count, const Vector *by_sample, long safe, Vector *sums,
                         const Vector *next_strip, const int32_t *upcoming) {
    Vector lanes[4 * RUN], *targets[ROWS];
    const uint8_t *by_row[ROWS];
    for (long group = 0; group < count; group++)
        interleave(by_sample, samples + 4 * group, lanes + 4 * group);
    for (long top = 0, rows; top < limb_rows; top += rows) {
        rows = limb_rows - top >= ROWS ? ROWS : limb_rows - top >= 3 ? 3 : 1;
        for (long r = 0; r < rows; r++)
            by_row[r] = limbs + (top + r) * width, targets[r] = sums + 4 * (top + r);
        const int32_t *quarter = upcoming + top / ROWS % 4 * RUN;
#define TILES(n) \
    tiles(n, 4, false, 0, by_row, lanes, NULL, count, safe, targets, next_strip, quarter)
        if (rows == ROWS) TILES(ROWS);
        else if (rows == 3) TILES(3);
        else TILES(1);
    }
}

// out (rows, variants) += place x the levels of one strip's sums.
static void add_levels(const int32_t *sums, long rows, long levels, double place, long count,
                       long variants, double *out) {
    for (long row = 0; row < rows * levels; row++, sums += STRIP) {
        int32_t in_order[STRIP];
        for (long four = 0; four < LANES; four++)
            memcpy(in_order + 4 * four, sums + four % 4 * LANES + four / 4 * 4, 16);
        double *target = out + row % rows * variants, scale = place * (1L << 8 * (row / rows));
        for (long variant = 0; variant < count; variant++)
            target[variant] += scale * in_order[variant];
    }
}

const long spare_samples = 4 * RUN;

// For the first `variants` of rows of `out` that are `width` long.
static void multiply_batch(const uint8_t *limbs, long rows, long levels, const int32_t *samples,
                           const int64_t *starts, long sets, const uint8_t *by_sample,
                           long variants, long all_samples, long largest, double place,
                           int32_t *sums, double *out, long width) {
    long limb_rows = rows * levels;
    for (long set = 0; set < sets; set++, out += rows * width) {
        long groups = starts[set + 1] - starts[set];
        const int32_t *own = samples + 4 * starts[set];
        for (long start = 0; start < variants; start += STRIP) {
            const Vector *source = (const Vector *)(by_sample + start * all_samples);
            for (long segment = 0; segment < groups; segment += SEGMENT) {
                memset(sums, 0, limb_rows * STRIP * sizeof *sums);
                long end = MIN(groups, segment + SEGMENT);
                for (long first = segment, count; first < end; first += count) {
                    count = MIN(RUN, end - first);
                    const Vector *next_strip = source;
                    const int32_t *upcoming = own + 4 * (first + count);
                    if (first + count == groups && start + STRIP < variants)
                        next_strip += all_samples, upcoming = own;
                    else if (first + count == groups)
                        next_strip = (const Vector *)by_sample;
                    multiply_run(limbs + 4 * first, limb_rows, 4 * groups, own + 4 * first, count,
                                 source, safe_groups(largest), (Vector *)sums, next_strip,
                                 upcoming);
                }
                add_levels(sums, rows, levels, place, MIN(STRIP, variants - start), width,
                           out + start);
            }
        }
        limbs += limb_rows * 4 * groups;
    }
}

// As `multiply` for each set, into out (sets, rows, variants). A set is the groups from
// starts[set] to starts[set + 1] of `samples`, which ends with `spare_samples` more.
// limbs: for each set in turn, (levels x rows, its samples).
void multiply_sets(const uint8_t *limbs, long rows, long levels, const int32_t *samples,
                   const int64_t *starts, long sets, const uint8_t *by_sample, long variants,
                   long all_samples, long largest, double place, int32_t *sums, double *out) {
    for (long start = 0; start < variants; start += BATCH)
        multiply_batch(limbs, rows, levels, samples, starts, sets, by_sample + start * all_samples,
                       MIN(BATCH, variants - start), all_samples, largest, place, sums, out + start,
                       variants);
}
