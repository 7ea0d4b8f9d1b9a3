// The samples' own terms in binary traits' score tests. analyses/scan/mixed/terms.py and
// ../saddlepoint.py are the reference. Every build has the same lanes, and so gives the same bits.

#include "vector.h"

enum { GROUP = 8, TILE = 1024, CHUNK = 32 };  // samples
enum { CARRIERS, LARGEST, CARRIED, CUMULANTS, SUMS = CUMULANTS + 5 };

#define LOOSE(type, name) typedef type name __attribute__((vector_size(32), aligned(4), may_alias))
LOOSE(float, Floats);
LOOSE(int32_t, Marks);
LOOSE(double, Doubles);
LOOSE(int64_t, Longs);

typedef struct {
    int64_t row, trait;
    int64_t whole;      // whether it takes every sample, or the carriers alone
    int64_t low, high;  // the codes of those who are no carriers
} Test;

// Unsigned, so that a missing call's is above any other.
INLINE uint32_t code_at(const uint8_t *row, const int width, long sample) {
    return width == 1 ? row[sample]
         : width == 2 ? ((const uint16_t *)row)[sample]
                      : ((const uint32_t *)row)[sample];
}

// Lists the groups that a test needs. Without branches, which scattered carriers would defeat.
INLINE long find_groups(const uint8_t *row, const int width, long groups, const Test *test,
                        uint8_t *listed) {
    uint64_t marks[TILE / GROUP];
    uint32_t low = test->low, span = test->high - test->low;
    long count = 0;
    for (long n = 0; n < groups * GROUP; n++) {
        uint32_t above = code_at(row, width, n) - low;
        ((uint8_t *)marks)[n] = width == 4 ? above > span : (uint16_t)above > (uint16_t)span;
    }
    for (long group = 0; group < groups; group++)
        listed[count] = group, count += (marks[group] | test->whole) != 0;
    return count;
}

// One test's part in one tile: its sums, or with `lists` its terms from `*place` on.
INLINE void add_tile(const int width, const bool lists, const uint8_t *row, long unit, long groups,
                     const Floats *frame, long size, const Floats *risks, const Floats *fitted_risks,
                     const Test *test, float mean, const float *coefficients, double *sums,
                     int64_t *place, float *listed_genotypes, float *listed_risks) {
    uint8_t listed[TILE / GROUP + 1];
    Floats totals[SUMS] = {0};
    Marks carriers = {0}, largest = {0};
    int32_t low = test->low, high = test->high, most = 2 * unit, whole = -test->whole;
    long count = find_groups(row, width, groups, test, listed), next = lists ? *place : 0;
    for (long n = 0; n < count; n++) {
        long group = listed[n];
        int32_t numbers[GROUP];
        float reals[GROUP];
        for (int lane = 0; lane < GROUP; lane++)
            reals[lane] = numbers[lane] = code_at(row, width, GROUP * group + lane);
        Marks codes = *(Marks *)numbers, present = risks[group] > 0;
        Marks carries = ((codes < low) | (codes > high)) & present, kept = carries | (whole & present);
        Floats centred = *(Floats *)reals * (1.0f / unit) - mean, even = {0}, odd = {0};
        const Floats *own = frame + group * size;
        for (long k = 0; k + 1 < size; k += 2)
            even += own[k] * coefficients[k], odd += own[k + 1] * coefficients[k + 1];
        if (size % 2) even += own[size - 1] * coefficients[size - 1];
        centred = (Floats)((Marks)centred & (codes >= 0) & (codes <= most));
        Floats g = (Floats)((Marks)(centred - (even + odd)) & kept), risk = risks[group];
        if (lists) {  // the last place is always spare
            risk = (Floats)((Marks)risk & kept);
            UNROLLED for (int lane = 0; lane < GROUP; lane++)
                listed_genotypes[next] = g[lane], listed_risks[next] = risk[lane], next -= kept[lane];
            continue;
        }
        // Floats without a sign are in the order of their bits.
        Marks magnitude = (Marks)g & INT32_MAX, larger = magnitude > largest;
        carriers -= carries, largest = (magnitude & larger) | (largest & ~larger);
        Floats square = g * g, w = risk * (1 - risk), second = w * square, fourth = second * square;
        Floats third = second * g * (1 - 2 * risk), *cumulants = totals + CUMULANTS;
        totals[CARRIED] += fitted_risks[group] * (1 - fitted_risks[group]) * square;
        cumulants[0] += second, cumulants[1] += third, cumulants[2] += fourth * (1 - 6 * w);
        cumulants[3] += third * square * (1 - 12 * w);
        cumulants[4] += fourth * square * (1 + w * (120 * w - 30));
    }
    if (lists) *place = next;
    for (int lane = 0; !lists && count && lane < GROUP; lane++) {
        float magnitude = ((Floats)largest)[lane];
        sums[CARRIERS] += carriers[lane];
        if (magnitude > sums[LARGEST]) sums[LARGEST] = magnitude;
        UNROLLED for (int k = CARRIED; k < SUMS; k++) sums[k] += totals[k][lane];
    }
}

// Adds to each test's `sums`, or with `places` lists its terms from there on. All the tests take a
// tile of samples in turn, so that its covariates stay in the cache.
// codes: rows of `stride` bytes, with `width` for each sample; frame: (groups, size, GROUP);
// both risks: (traits, groups x GROUP); coefficients: (tests, size).
void sum_terms(const uint8_t *codes, long stride, int width, long unit, long groups,
               const Floats *frame, long size, const Floats *risks, const Floats *fitted_risks,
               long count, const Test *tests, const float *means, const float *coefficients,
               double *sums, int64_t *places, float *listed_genotypes, float *listed_risks) {
    for (long first = 0; first < groups; first += TILE / GROUP)
        for (long n = 0; n < count; n++) {
            const uint8_t *row = codes + tests[n].row * stride + first * GROUP * width;
            long at = tests[n].trait * groups + first, length = MIN(TILE / GROUP, groups - first);
#define ADD(width, lists) \
    add_tile(width, lists, row, unit, length, frame + first * size, size, risks + at, \
             fitted_risks + at, tests + n, means[n], coefficients + n * size, \
             lists ? NULL : sums + n * SUMS, lists ? places + n : NULL, listed_genotypes, listed_risks)
#define EITHER(width) (places ? ADD(width, true) : ADD(width, false))
            width == 1 ? EITHER(1) : width == 2 ? EITHER(2) : EITHER(4);
        }
}

#define CHOOSE(marks, a, b) (Doubles)(((Longs)(a) & (marks)) | ((Longs)(b) & ~(marks)))
static const int64_t MANTISSA = (1L << 52) - 1, ONE = 1023L << 52;

// To 1e-12, for x up to 0. It stops at about exp(-600).
INLINE void exponentiate(Doubles *x) {
    static const double SERIES[] = {1. / 362880, 1. / 40320, 1. / 5040, 1. / 720, 1. / 120,
                                    1. / 24,     1. / 6,     1. / 2,    1,        1};
    Doubles bounded = CHOOSE(*x > -600, *x, (Doubles){0} - 600);
    Doubles rounded = bounded * 0x1.71547652b82fep0 + 0x1.8p52;  // its low bits hold the power of 2
    Doubles rest = bounded - (rounded - 0x1.8p52) * 0x1.62e42fefa39efp-1, square = rest * rest;
    Doubles odd = square * SERIES[0] + SERIES[2];
    Doubles even = (square * (1. / 3628800) + SERIES[1]) * square + SERIES[3];
    odd = ((odd * square + SERIES[4]) * square + SERIES[6]) * square + SERIES[8];
    even = ((even * square + SERIES[5]) * square + SERIES[7]) * square + SERIES[9];
    typedef uint64_t Unsigned __attribute__((vector_size(32)));
    *x = (Doubles)((Unsigned)(even + odd * rest) + ((Unsigned)rounded << 52));
}

// For each of `count` tests, from its `chunks` at `starts`: the slope and the curvature of its
// cumulant generating function at t, that function, and the cases added. The function still lacks
// the log of the fifth number.
void tilt_terms(const float *genotypes, const float *risks, const int64_t *starts,
                const int64_t *chunks, const double *tilts, long count, double (*found)[5]) {
    for (long test = 0; test < count; test++) {
        Doubles slope = {0}, curvature = {0}, value = {0}, added = {0}, product = (Doubles){0} + 1;
        Longs powers = {0};
        for (long first = starts[test] * CHUNK, left = chunks[test]; left--; first += CHUNK) {
            double wide[2][CHUNK];
            Doubles small[CHUNK / 4];
            for (int n = 0; n < CHUNK; n++)
                wide[0][n] = genotypes[first + n], wide[1][n] = risks[first + n];
            UNROLLED for (int n = 0; n < CHUNK / 4; n++) {
                small[n] = (Doubles)((Longs)(((Doubles *)wide[0])[n] * tilts[test]) | INT64_MIN);
                exponentiate(small + n);
            }
            for (int n = 0; n < CHUNK / 4; n++) {
                Doubles g = ((Doubles *)wide[0])[n], risk = ((Doubles *)wide[1])[n];
                Doubles moved = g * tilts[test];
                Longs up = moved > 0;
                Doubles ill = CHOOSE(up, risk, risk * small[n]);
                Doubles well = CHOOSE(up, (1 - risk) * small[n], 1 - risk);
                Doubles total = ill + well, share = 1 / total, tilted = ill * share;
                slope += (tilted - risk) * g, curvature += tilted * (well * share) * (g * g);
                added += tilted - risk * (1 + (1 - risk) * moved);
                value += (Doubles)((Longs)moved & up) - moved * risk, product *= total;
            }
            // No risk is under 1e-16, so that a chunk's product is far from underflow.
            powers += ((Longs)product >> 52) - 1023;
            product = (Doubles)(((Longs)product & MANTISSA) | ONE);
        }
        double *own = found[test];
        own[0] = own[1] = own[2] = own[3] = 0, own[4] = 1;
        for (int lane = 0; lane < 4; lane++) {
            own[0] += slope[lane], own[1] += curvature[lane], own[3] += added[lane];
            own[2] += value[lane] + powers[lane] * 0x1.62e42fefa39efp-1, own[4] *= product[lane];
        }
    }
}
