// The exact product of 16-bit weights with listed entries, and the sums that follow from links.
//
// `sums` is (variants, width), with each variant's rows side by side.

#include <stdlib.h>

#include "linkage.h"

enum { WORDS = WIDTH / 2 };  // in a vector

// Puts weights (rows, samples) in their strips, as the rows from `top` on.
void lay_words(const int16_t *weights, long rows, long samples, long top, int16_t *strips,
               long padded) {
    enum { STRIP = 4 * WORDS, RUN = 128 };
    for (long first = 0; first < samples; first += RUN)
        for (long row = 0; row < rows; row++) {
            int16_t *target = strips + (top + row) / STRIP * padded * STRIP + (top + row) % STRIP;
            for (long sample = first; sample < MIN(samples, first + RUN); sample++)
                target[sample * STRIP] = weights[row * samples + sample];
        }
}

// Where the sums of a strip's vectors go.
typedef struct {
    double *sums[4], place[4];
    long width;
} Targets;

// A variant's sums for one strip, as low + 65536 x high.
typedef struct {
    Vector low[8], high[8];
} Kept;
enum { SEGMENT = 128 * TILE };  // samples for which `high` cannot overflow

// Zips work within 16 bytes, so two vectors of sums hold 4 rows in turn.
INLINE void add_kept(const int vectors, const Kept *kept, const Targets *targets, long variant) {
    for (int v = 0; v < vectors; v++) {
        double *restrict sums = targets->sums[v] + variant * targets->width, whole[2 * LANES];
        const int32_t *low = (int32_t *)(kept->low + 2 * v),
                      *high = (int32_t *)(kept->high + 2 * v);
        for (int n = 0; n < 2 * LANES; n++)
            whole[n] = (low[n] + 65536.0 * high[n]) * targets->place[v];
        for (int four = 0; four < LANES; four += 4)
            for (int n = 0; n < 4; n++)
                sums[2 * four + n] += whole[four + n],
                    sums[2 * four + 4 + n] += whole[LANES + four + n];
    }
}

INLINE void multiply_tile(const int vectors, const char *words, const Item *item, const Item *end,
                          long fetched, Kept *kept) {
    // The next tile comes from main memory, a little with each run, unless few samples matter.
    const char *next = words + TILE * ROW_BYTES;
    const char *last_next = next + (end - item > TILE / 4 ? TILE * ROW_BYTES : 0);
    while (item < end) {
        for (long n = 0; n < fetched && next < last_next; n++, next += ROW_BYTES)
            for (long byte = 0; byte < vectors * WIDTH; byte += 64)
                __builtin_prefetch(next + byte, 0, 2);
        Item head = *item++;
        Kept *own = kept + head.variant;
        Vector held[8];
        UNROLLED for (int v = 0; v < 2 * vectors; v++) held[v] = own->low[v];
        if (head.carries)
            UNROLLED for (int v = 0; v < 2 * vectors; v++)
                own->high[v] += held[v] >> 16, held[v] &= 0xffff;
        for (const Item *last = item + head.pairs; item < last; item++) {
            const Vector *a = (const Vector *)(words + 8L * item->places[0]);
            const Vector *b = (const Vector *)(words + 8L * item->places[1]);
            int32_t both;
            memcpy(&both, item->values, 4);
            UNROLLED for (int v = 0; v < vectors; v++) {
                Vector x = loaded(a + v), y = loaded(b + v), *two = held + 2 * v;
                two[0] = dot_words(two[0], zip_words(x, y, 0), spread(both));
                two[1] = dot_words(two[1], zip_words(x, y, 1), spread(both));
            }
        }
        UNROLLED for (int v = 0; v < 2 * vectors; v++) own->low[v] = held[v];
    }
}

// sums += entries @ weights.T. words: (strips, samples, 4 vectors), with the `rows` of each level
// in turn, which fill whole vectors. `kept` has room for each variant.
void multiply_listed(const char *words, long rows, long levels, long samples, const Item *items,
                     const int64_t *starts, long variants, Kept *kept, double *sums, long width) {
    for (long top = 0; top < rows * levels; top += 4 * WORDS, words += samples * ROW_BYTES) {
        Targets targets = {.width = width};
        long vectors = MIN(4, (rows * levels - top) / WORDS), fetched = TILE / variants + 1;
        for (long v = 0, row = top; v < vectors; v++, row += WORDS)
            targets.sums[v] = sums + row % rows, targets.place[v] = 1L << 16 * (row / rows);
        for (long segment = 0; segment < samples; segment += SEGMENT) {
            memset(kept, 0, variants * sizeof *kept);
            for (long first = segment; first < MIN(samples, segment + SEGMENT); first += TILE) {
                const Item *item = items + starts[first / TILE],
                           *end = items + starts[first / TILE + 1];
#define MULTIPLY(n) multiply_tile(n, words + first * ROW_BYTES, item, end, fetched, kept)
                if (vectors == 4) MULTIPLY(4);
                else if (vectors == 3) MULTIPLY(3);
                else if (vectors == 2) MULTIPLY(2);
                else MULTIPLY(1);
            }
            for (long variant = 0; variant < variants; variant++)
                add_kept(vectors, kept + variant, &targets, variant);
        }
    }
}

// Two outliers: for each, its row and what the words lack of its weight.
typedef int32_t Two __attribute__((vector_size(16), aligned(4), may_alias));
enum { WAITING = 512 };

INLINE long add_waiting(const int32_t *waiting, long count, double *sums) {
    for (long n = 0; n < count; n++) sums[waiting[2 * n]] += 65536.0 * waiting[2 * n + 1];
    return 0;
}

// sums += 65536 x entries @ outliers.T, where a sample's outliers begin at firsts[sample], and 4
// spare ones follow the last. They are lined up 4 at a time, since their number is unpredictable.
void add_outliers(const int32_t *firsts, const int32_t *outliers, long samples, const Item *items,
                  const int64_t *starts, double *sums, long width) {
    int32_t waiting[2 * (WAITING + 4)];
    for (long first = 0; first < samples; first += TILE, starts++)
        for (const Item *item = items + starts[0]; item < items + starts[1];) {
            Item head = *item++;
            double *own = sums + head.variant * width;
            long count = 0;
            for (const Item *last = item + head.pairs; item < last; item++)
                UNROLLED for (int half = 0; half < 2; half++) {
                    const int32_t *span = firsts + first + item->places[half] / PLACE;
                    Two times = {1, item->values[half], 1, item->values[half]};
                    long next = span[0];
                    do {
                        const Two *source = (const Two *)(outliers + 2 * next);
                        Two *target = (Two *)(waiting + 2 * count);
                        target[0] = source[0] * times, target[1] = source[1] * times;
                        count += MIN(4, span[1] - next);
                        if (count > WAITING) count = add_waiting(waiting, count, own);
                    } while ((next += 4) < span[1]);
                }
            add_waiting(waiting, count, own);
        }
}

// Turns the sums of remainders into those of variants. `totals` are the sums of the weights.
void add_parents(const Link *links, long variants, const double *totals, long rows, double *sums,
                 long width) {
    for (long variant = 0; variant < variants; variant++) {
        const Link *link = links + variant;
        double *restrict own = sums + variant * width;
        for (long row = 0; link->constant && row < rows; row++)
            own[row] += link->constant * totals[row];
        for (int n = 0; n < PARENTS && link->parents[n]; n++) {
            const double *restrict parent = sums + (abs(link->parents[n]) - 1) * width;
            double sign = link->parents[n] > 0 ? 1 : -1;
            for (long row = 0; row < rows; row++) own[row] += sign * parent[row];
        }
    }
}

// out (rows, variants) becomes the sums, or gains them.
void turn(const double *sums, long variants, long width, long rows, double *restrict out,
          bool adds) {
    enum { RUN = 64 };
    for (long first = 0; first < variants; first += RUN)
        for (long row = 0; row < rows; row++)
            for (long variant = first; variant < MIN(variants, first + RUN); variant++)
                out[row * variants + variant] =
                    sums[variant * width + row] + (adds ? out[row * variants + variant] : 0);
}
