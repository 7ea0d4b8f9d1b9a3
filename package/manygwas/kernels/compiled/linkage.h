// A variant's *link*: counts = constant + its parents' counts, each added or subtracted, + a
// remainder that is mostly zeros. ../linkage.py is the reference.

#include "vector.h"

// Seven counts add up within 4 bits.
enum { PARENTS = 6 };

typedef struct {
    int32_t constant;
    int32_t parents[PARENTS];  // an earlier variant's number from 1, negated to subtract; then 0s
} Link;

// Remainders are listed a *tile* of samples at a time, whose weights stay in the L2 cache. A
// sample's weights for one *strip* of rows are 4 vectors of 16-bit words.
enum { TILE = 1024, ROW_BYTES = 4 * WIDTH };

// A list is a head for each *run* of one variant's entries, followed by those in pairs.
typedef union {
    struct {
        int32_t variant;
        uint16_t pairs;
        uint16_t carries;  // whether the variant's int32 sums must first be cut down to 16 bits
    };
    struct {
        uint16_t places[2];  // of the samples' weights in the tile, in steps of 8 bytes
        int16_t values[2];
    };
} Item;

enum { PLACE = ROW_BYTES / 8, MOST_LOAD = 65533 };  // the sum of |value| between two carries
