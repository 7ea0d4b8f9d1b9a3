// Least-squares statistics from exact sums, in one pass each. They round where ../linear.py does
// and nowhere else, so the bits are the same.

#include <math.h>
#include <stdlib.h>

#include "vector.h"

enum { RUN = 64 };  // variants

// To a grid that is a power of two. Adding this much leaves no bits below 1.
INLINE double snap(double value, double grid) {
    return (value * (1 / grid) + 0x1.8p52 - 0x1.8p52) * grid;
}

// The terms are on grids that make their sum exact, in any order.
INLINE void combine(const double *weights, double (*rows)[RUN], long count, double *sum) {
    typedef double Doubles __attribute__((vector_size(WIDTH), aligned(8), may_alias));
    for (long first = 0; first < RUN; first += WIDTH) {
        Doubles held[8] = {0};
        for (long k = 0; k < count; k++)
            UNROLLED for (int v = 0; v < 8; v++)
                held[v] += weights[k] * ((Doubles *)(rows[k] + first))[v];
        UNROLLED for (int v = 0; v < 8; v++) ((Doubles *)(sum + first))[v] = held[v];
    }
}

// For one pattern after another: the share of each variant that the covariates leave
// `unexplained`, and the part of its members' cross products that is `leaked`.
// sums and gaps, which may be null: (patterns, 1 + covariates, variants); mean and length:
// (patterns, variants). Gives false if there is no memory.
bool project(const double *sums, const double *gaps, const double *mean, const double *length,
             const double *totals, const double *steps, const double *whitening, const double *leak,
             const int64_t *members, const int64_t *starts, long patterns, long covariates,
             long variants, double correlation_grid, double coordinate_grid,
             double *restrict unexplained, double *restrict leaked) {
    double(*restrict along)[RUN] = calloc(2 * covariates + 1, sizeof *along);
    if (!along) return false;
    double(*restrict coordinates)[RUN] = along + covariates;
    for (long p = 0; p < patterns; p++)
        for (long first = 0; first < variants; first += RUN) {
            long count = MIN(RUN, variants - first), own = p * variants + first;
            double explained[RUN] = {0};
            for (long k = 0; k < covariates; k++) {
                long at = (p * (1 + covariates) + 1 + k) * variants + first;
                double total = totals[p * covariates + k], step = steps[p * covariates + k];
                for (long n = 0; n < count; n++) {
                    double centred =
                        sums[at + n] - mean[own + n] * (gaps ? total - gaps[at + n] : total);
                    along[k][n] = snap(centred * step / length[own + n], correlation_grid);
                }
            }
            for (long k = 0; k < covariates; k++) {
                double sum[RUN];
                combine(whitening + (p * covariates + k) * covariates, along, covariates, sum);
                for (long n = 0; n < RUN; n++) {
                    coordinates[k][n] = snap(sum[n], coordinate_grid);
                    explained[n] += coordinates[k][n] * coordinates[k][n];
                }
            }
            for (long n = 0; n < count; n++) unexplained[own + n] = 1 - explained[n];
            for (long member = starts[p]; member < starts[p + 1]; member++) {
                double sum[RUN];
                combine(leak + members[member] * covariates, coordinates, covariates, sum);
                memcpy(leaked + members[member] * variants + first, sum, count * sizeof *sum);
            }
        }
    free(along);
    return true;
}

// called, gaps (or null), leaked, t and doubtful: (traits, variants); mean, length, unexplained,
// least and tested: (patterns, variants); the rest by trait.
void t_statistics(const double *called, const double *gaps, const double *leaked,
                  const double *mean, const double *length, const double *unexplained,
                  const double *least, const uint8_t *tested, const int64_t *pattern,
                  const double *totals, const double *trait_ss, const double *df,
                  const double *min_residual_ss, long traits, long variants, float *restrict t,
                  uint8_t *restrict doubtful) {
    enum { LONG_RUN = 8 * RUN };
    for (long first = 0; first < variants; first += LONG_RUN) {
        long count = MIN(LONG_RUN, variants - first);
        double root[LONG_RUN], share[LONG_RUN], spare[LONG_RUN];
        for (long trait = 0; trait < traits; trait++) {
            long at = trait * variants + first, own = pattern[trait] * variants + first;
            if (!trait || pattern[trait] != pattern[trait - 1])
                for (long n = 0; n < count; n++) {
                    double left = unexplained[own + n];
                    root[n] = sqrt(left), share[n] = least[own + n] / (left < 0 ? 0 : left);
                }
            double total = totals[trait], ss = trait_ss[trait], fewest = min_residual_ss[trait];
            for (long n = 0; n < count; n++) {
                double cross =
                    called[at + n] - mean[own + n] * (gaps ? total - gaps[at + n] : total);
                double along = (cross / length[own + n] - leaked[at + n]) / root[n];
                double residual_ss = ss - along * along, needed = share[n] * ss;
                t[at + n] = along / sqrt(residual_ss / df[trait]);
                spare[n] = (residual_ss >= needed) & (residual_ss >= fewest) ? 1 : 0;
            }
            for (long n = 0; n < count; n++)
                doubtful[at + n] = tested[own + n] & ((int32_t)spare[n] ^ 1);
        }
    }
}
