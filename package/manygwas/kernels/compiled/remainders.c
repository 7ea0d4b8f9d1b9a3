// Listing what is not zero in the remainders of calls, and in the fractions of dosages.
//
// Both functions list the `chosen` variants, and fill in where each tile's items start and the last
// one's end. They give false if that takes more than `room` items. `loads` has a zero for each.

#include <stdlib.h>

#include "linkage.h"

const long tile_samples = TILE;
enum { QUARTER = TILE / 4, MOST_ITEMS = TILE + 1 };

VECTOR(uint16_t, Eight, 16);

// By byte, the numbers of its set bits.
static void number_bits(Eight set_bits[256]) {
    memset(set_bits, 0, 256 * sizeof(Eight));
    for (int byte = 0; byte < 256; byte++)
        for (int bits = byte, count = 0; bits; bits &= bits - 1)
            set_bits[byte][count++] = __builtin_ctz(bits);
}

// Appends the places from `first` on of the bytes that are not zero. Without branches, which a
// few entries in each word would defeat.
INLINE uint16_t *find(const Eight *set_bits, const Bytes *bytes, long count, uint16_t first,
                      uint16_t *places) {
    Eight base = (Eight){0} + first;
    for (long n = 0; n < count / WIDTH; n++) {
        uint64_t mask = nonzero_bytes(bytes[n]);
        UNROLLED for (int part = 0; part < WIDTH; part += 8, base += 8) {
            uint8_t bits = mask >> part;
            Eight found = set_bits[bits] + base;
            memcpy(places, &found, sizeof found);
            places += __builtin_popcount(bits);
        }
    }
    return places;
}

// One variant's entries in one tile, as runs within which no int32 can overflow.
INLINE Item *append(Item *items, long variant, uint16_t *samples, int16_t *values, long count,
                    int32_t *load) {
    samples[count] = values[count] = 0;
    int32_t left = 0;
    for (long n = 0; n < count; n++) left += abs(values[n]);
    for (long first = 0, pairs = (count + 1) / 2, last; first < pairs; first = last) {
        bool carries = *load && *load + left > MOST_LOAD;
        int32_t taken = left;
        last = pairs;
        if (left > MOST_LOAD)
            for (taken = 0, last = first;; last++) {
                int32_t more = abs(values[2 * last]) + abs(values[2 * last + 1]);
                if (taken + more > MOST_LOAD) break;
                taken += more;
            }
        *load = taken + (carries ? 0 : *load), left -= taken;
        *items++ = (Item){.variant = variant, .pairs = last - first, .carries = carries};
        for (long pair = first; pair < last; pair++, items++) {
            uint32_t halves[2];
            memcpy(halves, samples + 2 * pair, 4), memcpy(halves + 1, values + 2 * pair, 4);
            halves[0] *= PLACE;
            memcpy(items, halves, sizeof halves);
        }
    }
    return items;
}

// rest[k][n] becomes the remainder of sample 4 n + k. The terms are summed 4 bits to a sample.
INLINE void subtract(const uint8_t *counts, long stride, long variant, const Link *link, long bytes,
                     Bytes rest[4][QUARTER / WIDTH]) {
    Bytes *restrict even = rest[0], *restrict odd = rest[1];
    uint8_t added = 0;
    for (int n = 0; n < PARENTS; n++) added += link->parents[n] > 0;
    // 2 less a count is never negative, and inverting a byte negates it and takes off 1.
    const Bytes *own = (const Bytes *)(counts + variant * stride),
                lift = (Bytes){0} + (uint8_t)(0x23 * added);
    for (long v = 0; v < bytes / WIDTH; v++)
        even[v] = (own[v] & 0x33) + lift, odd[v] = (own[v] >> 2 & 0x33) + lift;
    for (int n = 0; n < PARENTS && link->parents[n]; n++) {
        const Bytes *parent = (const Bytes *)(counts + (abs(link->parents[n]) - 1) * stride);
        uint8_t invert = link->parents[n] > 0 ? 0xFF : 0;
        for (long v = 0; v < bytes / WIDTH; v++)
            even[v] += (parent[v] & 0x33) ^ invert, odd[v] += (parent[v] >> 2 & 0x33) ^ invert;
    }
    uint8_t base = 2 * added + link->constant;
    for (long v = 0; v < bytes / WIDTH; v++) {
        rest[2][v] = (even[v] >> 4) - base, rest[3][v] = (odd[v] >> 4) - base;
        even[v] = (even[v] & 15) - base, odd[v] = (odd[v] & 15) - base;
    }
}

bool list_remainders(const uint8_t *counts, long stride, const Link *links, long samples,
                     const int64_t *chosen, long variants, int32_t *loads, Item *items, long room,
                     int64_t *starts) {
    Bytes rest[4][QUARTER / WIDTH];
    uint16_t places[TILE + 8];
    int16_t values[TILE + 1];
    Item *next = items;
    Eight set_bits[256];
    number_bits(set_bits);
    for (long first = 0; *starts++ = next - items, first < samples; first += TILE) {
        const uint8_t *tile = counts + first / 4;
        long length = MIN(TILE, samples - first), bytes = (length + 255) / 256 * 64;
        for (long n = 0; n < variants; n++) {
            if (next + MOST_ITEMS > items + room) return false;
            for (long byte = 0; n + 2 < variants && byte < bytes; byte += 64)
                __builtin_prefetch(tile + chosen[n + 2] * stride + byte);
            subtract(tile, stride, chosen[n], links + chosen[n], bytes, rest);
            uint16_t *end = places;
            for (long k = 0; k < 4; k++) {
                long real = (length + 3 - k) / 4;
                if (real < bytes) memset((char *)rest[k] + real, 0, bytes - real);
                end = find(set_bits, rest[k], bytes, k * QUARTER, end);
            }
            long count = end - places;
            for (long e = 0; e < count; e++) values[e] = ((int8_t *)rest)[places[e]];
            for (long e = 0; e < count; e++)
                places[e] = places[e] % QUARTER * 4 + places[e] / QUARTER;
            next = append(next, chosen[n], places, values, count, loads + n);
        }
    }
    return true;
}

// What is left of 16-bit dosages by their nearest calls, as `pack_dosages` took them.
bool list_fractions(const uint16_t *codes, long unit, long samples, const int64_t *chosen,
                    long variants, int32_t *loads, Item *items, long room, int64_t *starts) {
    const uint16_t one = unit, two = 2 * unit, low = unit / 2, high = unit + unit / 2;
    Bytes marks[TILE / WIDTH];
    uint16_t places[TILE + 8];
    int16_t rest[TILE], values[TILE + 1];
    Item *next = items;
    Eight set_bits[256];
    number_bits(set_bits);
    for (long first = 0; *starts++ = next - items, first < samples; first += TILE) {
        long length = MIN(TILE, samples - first), padded = (length + WIDTH - 1) / WIDTH * WIDTH;
        memset(marks, 0, sizeof marks);
        for (long n = 0; n < variants; n++) {
            if (next + MOST_ITEMS > items + room) return false;
            const uint16_t *row = codes + chosen[n] * samples + first;
            for (long s = 0; n + 1 < variants && s < length; s += 32)
                __builtin_prefetch(codes + chosen[n + 1] * samples + first + s, 0, 2);
            for (long s = 0; s < length; s++) {
                uint16_t code = row[s] > two ? 0 : row[s];
                rest[s] = code - (code > low ? one : 0) - (code > high ? one : 0);
                ((uint8_t *)marks)[s] = rest[s] != 0;
            }
            long count = find(set_bits, marks, padded, 0, places) - places;
            for (long e = 0; e < count; e++) values[e] = rest[places[e]];
            next = append(next, chosen[n], places, values, count, loads + n);
        }
    }
    return true;
}
