// The inner loop of the dense products.
//
// One instruction multiplies a *group* of 4 samples, held by each lane of a vector, with the same
// group of one row, spread over all lanes. A *strip* is 4 vectors of lanes, side by side.
// Wide digits can be faster as 16-bit *words* on both sides. A group is then 2 samples.

#include "vector.h"

enum {
    STRIP = 4 * LANES,
    HELD = WIDTH == 32 ? 2 : 4,  // AVX2 has half the registers
    ROWS = 6,                    // with HELD vectors each, their sums fill the registers
    SEGMENT = 16384,             // groups whose sum fits in an int32, even at 255 x -128 a sample
};

// sums[row][lane] += the products of `count` groups: the first ones, or those listed.
// The sums of words would overflow, so their high halves go `high` vectors further on.
// With genotypes in the lanes, each step also fetches an upcoming sample's into the cache.
INLINE void tile(const int rows, const int vectors, const bool limbs_in_lanes, const long high,
                 const uint8_t *const *by_row, const Vector *lanes, const uint8_t *listed,
                 long count, long safe, Vector *const *sums, int column,
                 const Vector *by_sample, const int32_t *upcoming) {
    for (long first = 0; first < count; first += safe) {
        Vector held[ROWS][HELD], loaded[HELD];
        UNROLLED for (int r = 0; r < rows; r++)
            UNROLLED for (int v = 0; v < vectors; v++) held[r][v] = spread(0);
        for (long step = first, last = MIN(count, first + safe); step < last; step++) {
            long group = listed ? listed[step] : step;
            if (!limbs_in_lanes) __builtin_prefetch(by_sample + upcoming[step], 0, 2);
            UNROLLED for (int v = 0; v < vectors; v++) loaded[v] = lanes[4 * group + column + v];
            UNROLLED for (int r = 0; r < rows; r++) {
                int32_t bytes;
                memcpy(&bytes, by_row[r] + 4 * group, 4);
                Vector row = spread(bytes);
                UNROLLED for (int v = 0; v < vectors; v++)
                    held[r][v] = high             ? dot_words(held[r][v], row, loaded[v])
                                 : limbs_in_lanes ? dot(held[r][v], row, loaded[v])
                                                  : dot(held[r][v], loaded[v], row);
            }
        }
        UNROLLED for (int r = 0; r < rows; r++)
            UNROLLED for (int v = 0; v < vectors; v++) {
                Vector *sum = sums[r] + column + v, all = held[r][v];
                if (high) sum[high] += all >> 16, *sum += all & 0xffff;
                else *sum += widen(all);
            }
    }
}

// As `tile`, for the first `vectors` of a strip.
INLINE void tiles(const int rows, int vectors, const bool limbs_in_lanes, const long high,
                  const uint8_t *const *by_row, const Vector *lanes, const uint8_t *listed,
                  long count, long safe, Vector *const *sums, const Vector *by_sample,
                  const int32_t *upcoming) {
#define TILE(n) \
    tile(rows, MIN(n, HELD), limbs_in_lanes, high, by_row, lanes, listed, count, safe, sums, v, \
         by_sample, upcoming)
    for (int v = 0; v < vectors; v += HELD) {
        if (vectors - v >= HELD) TILE(HELD);
        else if (vectors - v == 3) TILE(3);
        else if (vectors - v == 2) TILE(2);
        else TILE(1);
    }
}
