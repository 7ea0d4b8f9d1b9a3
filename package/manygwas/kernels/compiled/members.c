// Sums of listed entries over sets of samples, where every set gives a sample the same weights.
// An entry is added to each set that its sample is a member of.

#include <stdlib.h>

#include "linkage.h"

typedef struct {
    const Vector *weights;   // (samples, vectors)
    const int32_t *firsts;   // by sample, where its sets start
    const uint16_t *owners;  // those sets
    long sets, rows, most_load;
    Vector *held;  // (sets, vectors)
} Members;

static void flush(const Members *members, long vectors, double *restrict sums) {
    for (long set = 0; set < members->sets; set++, sums += members->rows) {
        const int32_t *lanes = (const int32_t *)(members->held + set * vectors);
        for (long row = 0; row < members->rows; row++) sums[row] += lanes[row];
    }
    memset(members->held, 0, members->sets * vectors * sizeof(Vector));
}

// Adds one run, from the tile that begins at sample `first`. Gives the load that is then held.
INLINE long add_run(const Members *shared, const long vectors, const Item *head, long first,
                    long load, double *sums) {
    const Members m = *shared;
    const Item *last = head + head->pairs;
    for (const Item *item = head + 1; item <= last; item++)
        for (int half = 0; half < 2; half++) {
            long sample = first + item->places[half] / PLACE;
            long later = first + MIN(item + 2, last)->places[half] / PLACE;
            __builtin_prefetch(m.weights + later * vectors),
                __builtin_prefetch(m.owners + m.firsts[later]);
            int32_t value = item->values[half];
            if ((load += abs(value)) > m.most_load) flush(shared, vectors, sums), load = abs(value);
            const uint16_t *begin = m.owners + m.firsts[sample],
                           *end = m.owners + m.firsts[sample + 1];
            for (long v = 0; v < vectors && value; v += 2) {
                const Vector *own = m.weights + sample * vectors + v;
                Vector low = own[0] * value, high = own[v + 1 < vectors] * value;
                _Pragma("GCC unroll 2") for (const uint16_t *set = begin; set < end; set++) {
                    Vector *target = m.held + *set * vectors + v;
                    target[0] += low;
                    if (v + 1 < vectors) target[1] += high;
                }
            }
        }
    return load;
}

// sums (variants, sets x rows) += the entries' sums. `largest` bounds the weights, of which 32
// must fit an int32. `held` is zeros, and `next` a copy of where each tile's items start.
void add_members(const Vector *weights, long largest, const int32_t *firsts, const uint16_t *owners,
                 long sets, long rows, long samples, const Item *items, const int64_t *starts,
                 int64_t *next, long variants, Vector *held, double *sums, long width) {
    const Members members = {weights, firsts, owners, sets, rows, INT32_MAX / largest, held};
    long vectors = (rows + LANES - 1) / LANES;
    for (long variant = 0; variant < variants; variant++, sums += width) {
        long load = 0;
        for (long tile = 0; tile * TILE < samples; tile++)
            while (next[tile] < starts[tile + 1] && items[next[tile]].variant == variant) {
                const Item *head = items + next[tile];
                next[tile] += 1 + head->pairs;
#define ADD_RUN(n) add_run(&members, n, head, tile * TILE, load, sums)
                load = vectors == 1 ? ADD_RUN(1) : vectors == 2 ? ADD_RUN(2) : ADD_RUN(vectors);
            }
        if (load) flush(&members, vectors, sums);
    }
}
