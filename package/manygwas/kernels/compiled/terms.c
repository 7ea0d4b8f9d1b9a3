// The samples' own terms in binary traits' score tests. analyses/scan/mixed/terms.py,
// ../saddlepoint.py and ../firth.py are the reference. Every build has the same lanes, and so gives
// the same bits.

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

#ifdef __AVX2__
#define REALS(marks) (Floats) _mm256_cvtepi32_ps((__m256i)(marks))
#define codes_at(row, width, group) \
    (Marks)(width == 1 ? _mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)(row + 8 * group))) \
          : width == 2 ? _mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)(row + 16 * group))) \
                       : _mm256_loadu_si256((const void *)(row + 32 * group)))
INLINE unsigned nonzero_risks(const Floats *x) { return _mm256_movemask_ps((__m256)(*x > 0)); }
#else
#define REALS(x) (Floats){x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7]}
#define TWO(row, width, n) code_at(row, width, n), code_at(row, width, n + 1)
#define FOUR(row, width, n) TWO(row, width, n), TWO(row, width, n + 2)
#define codes_at(row, width, n) (Marks){FOUR(row, width, 8 * n), FOUR(row, width, 8 * n + 4)}
INLINE unsigned nonzero_risks(const Floats *risks) {
    unsigned bits = 0;
    for (int lane = 0; lane < GROUP; lane++) bits |= ((*risks)[lane] > 0) << lane;
    return bits;
}
#endif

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

// One test's terms in the groups of a tile that it needs. A sample that it leaves out has 0.
typedef struct {
    Floats genotypes[TILE / GROUP], risks[TILE / GROUP];
    uint8_t groups[TILE / GROUP + 1];
    long count, carriers;
} Tile;

INLINE void fill_tile(const int width, const uint8_t *row, long unit, long groups,
                      const Floats *frame, long size, const Floats *risks, const Test *test,
                      float mean, const float *coefficients, Tile *restrict tile) {
    enum { RUN = 4 };  // groups that share each coefficient's load
    int32_t low = test->low, high = test->high, most = 2 * unit, whole = -test->whole;
    long count = tile->count = find_groups(row, width, groups, test, tile->groups);
    for (long n = 0; n < count; n += RUN) {
        const Floats *own[RUN];
        Floats fitted[RUN];
        UNROLLED for (int r = 0; r < RUN; r++)
            own[r] = frame + tile->groups[MIN(n + r, count - 1)] * size, fitted[r] = (Floats){0};
        for (long k = 0; k < size; k++)
            UNROLLED for (int r = 0; r < RUN; r++) fitted[r] += own[r][k] * coefficients[k];
        UNROLLED for (int r = 0; r < RUN; r++) tile->genotypes[n + r] = fitted[r];
    }
    Marks carriers = {0};
    for (long n = 0; n < count; n++) {
        long group = tile->groups[n];
        Marks codes = codes_at(row, width, group), present = risks[group] > 0;
        Marks carries = ((codes < low) | (codes > high)) & present;
        Marks kept = carries | (whole & present);
        Floats centred = REALS(codes) * (1.0f / unit) - mean;
        centred = (Floats)((Marks)centred & (codes >= 0) & (codes <= most));
        tile->genotypes[n] = (Floats)((Marks)(centred - tile->genotypes[n]) & kept);
        tile->risks[n] = (Floats)((Marks)risks[group] & kept), carriers -= carries;
    }
    tile->carriers = 0;
    for (int lane = 0; lane < GROUP; lane++) tile->carriers += carriers[lane];
}

static void add_tile(const Tile *tile, const Floats *fitted_risks, double *sums) {
    Floats totals[SUMS] = {0}, *cumulants = totals + CUMULANTS;
    for (long n = 0; n < tile->count; n++) {
        Floats g = tile->genotypes[n], risk = tile->risks[n];
        Floats fitted = fitted_risks[tile->groups[n]];
        Floats square = g * g, w = risk * (1 - risk), second = w * square, fourth = second * square;
        Floats third = second * g * (1 - (risk + risk)), six = 6 * w, less = 1 - six;
        totals[CARRIED] += fitted * (1 - fitted) * square;
        cumulants[0] += second, cumulants[1] += third, cumulants[2] += fourth * less;
        cumulants[3] += third * square * (less - six);
        cumulants[4] += fourth * square * (1 + six * (20 * w - 5));
    }
    // Floats without a sign are in the order of their bits.
    int32_t largest = 0;
    for (long n = 0; n < tile->count * GROUP; n++) {
        int32_t bits;
        memcpy(&bits, (const float *)tile->genotypes + n, 4);
        largest = (bits & INT32_MAX) > largest ? bits & INT32_MAX : largest;
    }
    float magnitude;
    memcpy(&magnitude, &largest, 4);
    sums[CARRIERS] += tile->carriers;
    if (magnitude > sums[LARGEST]) sums[LARGEST] = magnitude;
    UNROLLED for (int k = CARRIED; k < SUMS; k++) {
        Floats x = totals[k];
        sums[k] += ((x[0] + x[4]) + (x[1] + x[5])) + ((x[2] + x[6]) + (x[3] + x[7]));
    }
}

// Gives the next place.
static long list_tile(const Tile *tile, long place, float *genotypes, float *risks) {
    for (long first = 0; first < tile->count * GROUP; first += 64) {
        uint64_t kept = 0;
        for (long lane = 0; lane < MIN(64, tile->count * GROUP - first); lane += GROUP)
            kept |= (uint64_t)nonzero_risks(tile->risks + (first + lane) / GROUP) << lane;
        for (; kept; kept &= kept - 1, place++) {
            long n = first + __builtin_ctzll(kept);
            genotypes[place] = tile->genotypes[n / GROUP][n % GROUP];
            risks[place] = tile->risks[n / GROUP][n % GROUP];
        }
    }
    return place;
}

// Adds to each test's `sums`, or with `places` lists its terms from there on. All the tests take a
// tile of samples in turn, so that its covariates stay in the cache.
// codes: rows of `stride` bytes, with `width` for each sample; frame: (groups, size, GROUP);
// both risks: (traits, groups x GROUP); coefficients: (tests, size).
void sum_terms(const uint8_t *codes, long stride, int width, long unit, long groups,
               const Floats *frame, long size, const Floats *risks, const Floats *fitted_risks,
               long count, const Test *tests, const float *means, const float *coefficients,
               double *sums, int64_t *places, float *listed_genotypes, float *listed_risks) {
    Tile tile;
    for (long first = 0; first < groups; first += TILE / GROUP)
        for (long n = 0; n < count; n++) {
            const Test *test = tests + n, *next = tests + MIN(n + 1, count - 1);
            const uint8_t *row = codes + test->row * stride + first * GROUP * width;
            long at = test->trait * groups + first, length = MIN(TILE / GROUP, groups - first);
            for (long byte = 0; byte < length * GROUP * width; byte += 64)
                __builtin_prefetch(row + (next->row - test->row) * stride + byte);
#define FILL(width) \
    fill_tile(width, row, unit, length, frame + first * size, size, risks + at, test, means[n], \
              coefficients + n * size, &tile)
            width == 1 ? FILL(1) : width == 2 ? FILL(2) : FILL(4);
            if (places) places[n] = list_tile(&tile, places[n], listed_genotypes, listed_risks);
            else add_tile(&tile, fitted_risks + at, sums + n * SUMS);
        }
}

#define CHOOSE(marks, a, b) (Doubles)(((Longs)(a) & (marks)) | ((Longs)(b) & ~(marks)))
static const int64_t MANTISSA = (1L << 52) - 1, ONE = 1023L << 52;

// To 1e-12, for x up to 0. It stops at about exp(-600).
INLINE void exponentiate(Doubles *x) {
    Doubles bounded = CHOOSE(*x > -600, *x, (Doubles){0} - 600);
    Doubles rounded = bounded * 0x1.71547652b82fep0 + 0x1.8p52;  // its low bits hold the power of 2
    Doubles rest = bounded - (rounded - 0x1.8p52) * 0x1.62e42fefa39efp-1, square = rest * rest;
    Doubles odd = square * (1. / 362880) + 1. / 5040;
    Doubles even = (square * (1. / 3628800) + 1. / 40320) * square + 1. / 720;
    odd = ((odd * square + 1. / 120) * square + 1. / 6) * square + 1;
    even = ((even * square + 1. / 24) * square + 1. / 2) * square + 1;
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

// For one of ../firth.py's fits, with up to 3 terms (terms, samples) and a multiple of 4 samples:
// the penalised information (3, 3), then the penalised score. With an `inverse` of zeros there
// is no penalty.
void sum_firth(const double *design, long terms, long samples, const double *offsets,
               const double *cases, const double beta[3], const double inverse[3][3],
               double found[4][3]) {
    enum { RUN = 64 };
    Doubles sums[4][3] = {0}, risks[RUN / 4];
    const double *rows[3];
    for (int a = 0; a < 3; a++) rows[a] = design + MIN(a, terms - 1) * samples;
    for (long first = 0; first < samples; first += RUN) {
        long count = MIN(RUN, samples - first) / 4;
#define AT(array) ((const Doubles *)(array + first))[n]
        for (long n = 0; n < count; n++) {
            Doubles logit = AT(offsets);
            UNROLLED for (int a = 0; a < 3; a++) logit += AT(rows[a]) * beta[a];
            Doubles small = (Doubles)((Longs)logit | INT64_MIN);
            exponentiate(&small);
            risks[n] = CHOOSE(logit > 0, (Doubles){0} + 1, small) / (1 + small);
        }
        for (long n = 0; n < count; n++) {
            Doubles x[3] = {AT(rows[0]), AT(rows[1]), AT(rows[2])};
            Doubles weight = risks[n] * (1 - risks[n]), leverage = {0};
            UNROLLED for (int a = 0; a < 3; a++)
                leverage +=
                    (x[0] * inverse[a][0] + x[1] * inverse[a][1] + x[2] * inverse[a][2]) * x[a];
            leverage *= weight, weight *= 1 + leverage;
            Doubles residual = AT(cases) - risks[n] + leverage * (0.5 - risks[n]);
            UNROLLED for (int a = 0; a < 3; a++) {
                sums[3][a] += x[a] * residual;
                UNROLLED for (int b = 0; b <= a; b++) sums[a][b] += x[a] * weight * x[b];
            }
        }
    }
    for (int a = 0; a < 4; a++)
        for (int b = 0; b < 3; b++) {
            Doubles *x = a < b ? &sums[b][a] : &sums[a][b];
            found[a][b] = ((*x)[0] + (*x)[1]) + ((*x)[2] + (*x)[3]);
        }
}
