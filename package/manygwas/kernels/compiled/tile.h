// The inner loop of both products, for AVX-512 with VNNI and for AVX2.
//
// One instruction multiplies a *group* of 4 samples, held by each lane of a vector, with the same
// group of one row, spread over all lanes. A *strip* is 4 vectors of lanes, side by side.

#include <immintrin.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 6")
#define MIN(a, b) ((a) < (b) ? (a) : (b))

#ifdef __AVX512VNNI__
typedef __m512i Vector;
#define V(name) _mm512_##name
enum { LANES = 16, HELD = 4, DIGIT_BITS = 8 };

INLINE Vector dot(Vector sums, Vector digits, Vector limbs) {
    // With the intrinsic, GCC copies each sum to another register and back.
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(digits), "v"(limbs));
    return sums;
}
INLINE Vector widen(Vector sums) { return sums; }
INLINE long safe_groups(long largest) { return INT32_MAX / (4 * 128 * largest); }
INLINE unsigned nonzero_lanes(Vector groups) { return _mm512_test_epi32_mask(groups, groups); }
#else
typedef __m256i Vector;
#define V(name) _mm256_##name
enum { LANES = 8, HELD = 2, DIGIT_BITS = 6 };

// Pairs of samples are summed in 16 bits, for as many groups as cannot overflow them.
INLINE Vector dot(Vector sums, Vector digits, Vector limbs) {
    Vector pairs = _mm256_maddubs_epi16(digits, limbs);
    __asm__("vpaddw %1, %0, %0" : "+x"(sums) : "x"(pairs));
    return sums;
}
INLINE Vector widen(Vector sums) { return _mm256_madd_epi16(sums, _mm256_set1_epi16(1)); }
INLINE long safe_groups(long largest) { return 32768 / (2 * 128 * largest); }
INLINE unsigned nonzero_lanes(Vector groups) {
    Vector zero = _mm256_cmpeq_epi32(groups, _mm256_setzero_si256());
    return 255 ^ _mm256_movemask_ps(_mm256_castsi256_ps(zero));
}
#endif

enum {
    STRIP = 4 * LANES,
    ROWS = 6,         // with HELD vectors each, their sums fill the registers
    SEGMENT = 16384,  // groups whose sum fits in an int32, even at 255 x -128 a sample
};

// Wide digits can be faster as 16-bit *words* on both sides. A group is then 2 samples.
INLINE Vector dot_words(Vector sums, Vector digits, Vector words) {
#ifdef __AVX512VNNI__
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(digits), "v"(words));
#else
    Vector pairs = V(madd_epi16)(digits, words);
    __asm__("vpaddd %1, %0, %0" : "+v"(sums) : "v"(pairs));
#endif
    return sums;
}

// sums[row][lane] += the products of `count` groups: the first ones, or those listed.
// The sums of words would overflow, so their high halves go `high` vectors further on.
// With genotypes in the lanes, each step also fetches an upcoming sample's into the cache.
INLINE void tile(const int rows, const int vectors, const bool limbs_in_lanes, const long high,
                 const uint8_t *const *spread, const Vector *lanes, const uint8_t *listed,
                 long count, long safe, Vector *const *sums, int column,
                 const Vector *by_sample, const int32_t *upcoming) {
    for (long first = 0; first < count; first += safe) {
        Vector held[ROWS][HELD], loaded[HELD];
        UNROLLED for (int r = 0; r < rows; r++)
            UNROLLED for (int v = 0; v < vectors; v++) held[r][v] = V(set1_epi32)(0);
        for (long step = first, last = MIN(count, first + safe); step < last; step++) {
            long group = listed ? listed[step] : step;
            if (!limbs_in_lanes) __builtin_prefetch(by_sample + upcoming[step], 0, 2);
            UNROLLED for (int v = 0; v < vectors; v++) loaded[v] = lanes[4 * group + column + v];
            UNROLLED for (int r = 0; r < rows; r++) {
                int32_t bytes;
                memcpy(&bytes, spread[r] + 4 * group, 4);
                Vector row = V(set1_epi32)(bytes);
                UNROLLED for (int v = 0; v < vectors; v++)
                    held[r][v] = high             ? dot_words(held[r][v], row, loaded[v])
                                 : limbs_in_lanes ? dot(held[r][v], row, loaded[v])
                                                  : dot(held[r][v], loaded[v], row);
            }
        }
        UNROLLED for (int r = 0; r < rows; r++)
            UNROLLED for (int v = 0; v < vectors; v++) {
                Vector *sum = sums[r] + column + v, all = held[r][v];
                if (high) {
                    sum[high] = V(add_epi32)(sum[high], V(srai_epi32)(all, 16));
                    *sum = V(add_epi32)(*sum, all & V(set1_epi32)(0xffff));
                } else {
                    *sum = V(add_epi32)(*sum, widen(all));
                }
            }
    }
}

// As `tile`, for the first `vectors` of a strip.
INLINE void tiles(const int rows, int vectors, const bool limbs_in_lanes, const long high,
                  const uint8_t *const *spread, const Vector *lanes, const uint8_t *listed,
                  long count, long safe, Vector *const *sums, const Vector *by_sample,
                  const int32_t *upcoming) {
#define TILE(n) \
    tile(rows, MIN(n, HELD), limbs_in_lanes, high, spread, lanes, listed, count, safe, sums, v, \
         by_sample, upcoming)
    for (int v = 0; v < vectors; v += HELD) {
        if (vectors - v >= HELD) TILE(HELD);
        else if (vectors - v == 3) TILE(3);
        else if (vectors - v == 2) TILE(2);
        else TILE(1);
    }
}
