// Choosing each variant's parents, greedily, by their covariances on a spread of the samples.
// A poor choice costs time and changes no sum.

#include <math.h>
#include <stdlib.h>

#include "linkage.h"

enum { SAMPLED = 1024, PIECE = 16, WINDOW = 128 };  // a piece is bytes of neighbouring samples
const long most_parents = PARENTS;

typedef struct {
    Bytes counts[SAMPLED / WIDTH];
} Sample;

// The last variants that are common enough to be of use as parents.
typedef struct {
    Sample samples[WINDOW];
    float covariances[WINDOW][WINDOW], variances[WINDOW], totals[WINDOW];  // as sums
    int32_t variants[WINDOW];
} Window;

typedef struct {
    float left, along[WINDOW];  // the remainder's variance, and its covariance with each
    int count, chosen[PARENTS], signs[PARENTS];
} Choice;

static void take_sample(const uint8_t *row, long pieces, long bytes, Sample *sample) {
    Bytes packed[SAMPLED / 4 / WIDTH] = {0};
    for (long n = 0; n < pieces; n++)
        memcpy((char *)packed + n * PIECE, row + n * (bytes / pieces), PIECE);
    for (long n = 0; n < SAMPLED / WIDTH; n += 4)
        UNROLLED for (int k = 0; k < 4; k++) sample->counts[n + k] = packed[n / 4] >> 2 * k & 3;
}

INLINE long product(const Sample *a, const Sample *b) {
    Vector sums[4] = {0};
    for (long n = 0; n < SAMPLED / WIDTH; n += 4)
        UNROLLED for (int k = 0; k < 4; k++)
            sums[k] = dot(sums[k], (Vector)a->counts[n + k], (Vector)b->counts[n + k]);
    return lane_sum(widen(sums[0] + sums[1] + sums[2] + sums[3]));
}

static void subtract(Choice *choice, const Window *window, int slot, int sign) {
    choice->left += window->variances[slot] - 2 * sign * choice->along[slot];
    for (int n = 0; n < WINDOW; n++) choice->along[n] -= sign * window->covariances[slot][n];
}

// Adds the parent that leaves the least, if it gains more than `least`.
static bool add_parent(Choice *choice, const Window *window, float least) {
    int32_t best = 0;
    for (int n = 0; n < WINDOW; n++) {
        int32_t gain = 4 * (2 * fabsf(choice->along[n]) - window->variances[n] - least);
        int32_t ranked = gain * WINDOW + n;
        best = ranked > best ? ranked : best;
    }
    if (best < WINDOW) return false;
    int slot = choice->chosen[choice->count] = best % WINDOW;
    subtract(choice, window, slot,
             choice->signs[choice->count++] = choice->along[slot] > 0 ? 1 : -1);
    return true;
}

// The best parents one by one. Then each in turn gives way, if the later ones have made another
// better.
static void choose(Choice *choice, const Window *window, float least) {
    while (choice->count < PARENTS && add_parent(choice, window, least)) {}
    for (int turns = choice->count - 1; turns > 0; turns--) {
        subtract(choice, window, choice->chosen[0], -choice->signs[0]);
        choice->count--;
        memmove(choice->chosen, choice->chosen + 1, choice->count * sizeof(int));
        memmove(choice->signs, choice->signs + 1, choice->count * sizeof(int));
        while (choice->count < PARENTS && add_parent(choice, window, least)) {}
    }
}

// Takes the commonest value near `mean` as the constant, and counts the others.
static long count_entries(const Sample *rest, float mean, long spare, int32_t *constant) {
    long fewest = SAMPLED + 1;
    for (int value = (int)(mean + 64) - 64, last = value + 1; value <= last; value++) {
        long count = value ? -spare : 0;
        for (long n = 0; n < SAMPLED / WIDTH; n++)
            count += __builtin_popcountll(nonzero_bytes(rest->counts[n] - (uint8_t)value));
        if (count < fewest) fewest = count, *constant = value;
    }
    return fewest;
}

// Fills in `links`, and the `shares` of their remainders that are likely not zero. `least` is the
// share that a parent must save. Gives false if there is no memory.
bool choose_parents(const uint8_t *counts, long variants, long samples, long stride, double least,
                    Link *links, double *shares) {
    Window *window = aligned_alloc(64, sizeof *window);
    if (!window) return false;
    memset(window, 0, sizeof *window);
    long bytes = samples / 4, pieces = bytes < PIECE ? 1 : MIN(SAMPLED / 4, bytes) / PIECE;
    long size = MIN(samples, 4 * PIECE * pieces), held = 0;
    float cost = least * size;
    Sample own, ones;
    memset(&ones, 1, sizeof ones);
    for (long variant = 0; variant < variants; variant++) {
        for (long n = 0; n < pieces && variant + 1 < variants; n++)
            __builtin_prefetch(counts + (variant + 1) * stride + n * (bytes / pieces));
        take_sample(counts + variant * stride, pieces, bytes, &own);
        Link alone = {0}, link = {0};
        float total = product(&own, &ones), mean = total / size;
        long entries = count_entries(&own, mean, SAMPLED - size, &alone.constant);
        links[variant] = alone, shares[variant] = (double)entries / size;
        if (entries <= 3 * cost) continue;

        Choice none = {.left = product(&own, &own) - total * mean};
        for (long n = 0; n < MIN(held, WINDOW); n++)
            none.along[n] = product(&own, window->samples + n) - mean * window->totals[n];
        Choice best = none;
        choose(&best, window, cost);
        Sample rest = own;
        for (int n = 0; n < best.count; n++) {
            int slot = best.chosen[n], sign = best.signs[n];
            const Bytes *parent = window->samples[slot].counts;
            for (long v = 0; v < SAMPLED / WIDTH; v++)
                rest.counts[v] -= sign > 0 ? parent[v] : -parent[v];
            link.parents[n] = sign * (window->variants[slot] + 1);
            mean -= sign * window->totals[slot] / size;
        }
        long fewer = count_entries(&rest, mean, SAMPLED - size, &link.constant);
        if (fewer < entries) links[variant] = link, shares[variant] = (double)fewer / size;

        long slot = held++ % WINDOW;
        none.along[slot] = window->variances[slot] = none.left;
        for (long n = 0; n < WINDOW; n++)
            window->covariances[slot][n] = window->covariances[n][slot] = none.along[n];
        window->samples[slot] = own, window->totals[slot] = total, window->variants[slot] = variant;
    }
    free(window);
    return true;
}
