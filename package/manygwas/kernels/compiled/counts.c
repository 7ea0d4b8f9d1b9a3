// Genotypes as two-bit *counts* of the allele, which are 0 where a call is missing. Rows are
// `stride` bytes long, and padded with zeros.

#include "calls.h"

static const uint64_t LOW_BITS = 0x5555555555555555;

// Hard calls, from a .bed's bytes. Gives the number of `incomplete` variants, which alone have a
// row in `missing`. `stride` leaves room for a word more than the samples take.
long count_calls(const uint8_t *source, long source_stride, const uint64_t *wanted, long variants,
                 long samples, long stride, uint8_t *called, uint8_t *missing, int64_t *incomplete,
                 double *squares) {
    long count = 0, bytes = (samples + 3) / 4;
    for (long variant = 0; variant < variants; variant++, source += source_stride) {
        uint8_t *row = called + variant * stride;
        if (wanted) select_calls(source, source_stride, wanted, row);
        else memcpy(row, source, bytes);
        memset(row + bytes, 0xFF, stride - bytes);
        if (samples % 4) row[bytes - 1] |= 0xFF << 2 * (samples % 4);

        uint64_t *restrict words = (uint64_t *)row, any = 0, total = 0;
        uint64_t *restrict gaps = (uint64_t *)(missing + count * stride);
        for (long n = 0; n < stride / 8; n++) {
            uint64_t low = words[n] & LOW_BITS, high = words[n] >> 1 & LOW_BITS;
            any |= gaps[n] = low & ~high;
            words[n] = (~(low | high) & LOW_BITS) << 1 | (high & ~low);
        }
        for (long n = 0; n < stride / 8; n++)
            total +=
                __builtin_popcountll(words[n]) + 3 * __builtin_popcountll(words[n] & ~LOW_BITS);
        squares[variant] = total;
        if (any) incomplete[count++] = variant;
    }
    return count;
}

// A .bed's bytes from calls of a byte each, whose two lowest bits are set where one is missing.
INLINE void pack(const uint8_t *restrict calls, long bytes, uint8_t *restrict packed) {
    for (long byte = 0; byte < bytes; byte++) {
        uint32_t four;
        memcpy(&four, calls + 4 * byte, 4);
        uint32_t pairs = (four & 0x03030303) * 0x01041040 >> 24;
        packed[byte] = ~(pairs ^ (pairs >> 1 & 0x55));
    }
}

enum { RUN = 2048 };

// A .bed's bytes from int8 codes, which are negative where missing.
void pack_calls(const int8_t *codes, long variants, long samples, uint8_t *packed) {
    for (long variant = 0; variant < variants; variant++, codes += samples)
        for (long first = 0; first < samples; first += RUN) {
            uint8_t calls[RUN];
            long length = MIN(RUN, samples - first), bytes = (length + 3) / 4;
            memset(calls + 4 * bytes - 4, 0, 4);
            for (long n = 0; n < length; n++)
                calls[n] = codes[first + n] < 0 ? 3 : codes[first + n];
            pack(calls, bytes, packed);
            packed += bytes;
        }
}

// The same from 16-bit dosages, which are missing above 2 x `unit`, each taking its nearest call.
// Also gives each variant's sum of squares, and how many of its dosages are not whole.
void pack_dosages(const uint16_t *codes, long variants, long samples, long unit, uint8_t *packed,
                  double *squares, int64_t *fractions) {
    const uint16_t one = unit, two = 2 * unit, low = unit / 2, high = unit + unit / 2;
    for (long variant = 0; variant < variants; variant++, codes += samples) {
        uint64_t total = 0;
        fractions[variant] = 0;
        for (long first = 0; first < samples; first += RUN) {
            uint8_t calls[RUN];
            long length = MIN(RUN, samples - first), bytes = (length + 3) / 4;
            uint16_t count = 0;
            uint32_t lows = 0, highs = 0;  // halves of the squares, since 64-bit lanes are slow
            memset(calls + 4 * bytes - 4, 0, 4);
            for (long n = 0; n < length; n++) {
                uint16_t code = codes[first + n], known = code > two ? 0 : code;
                calls[n] = (code > low) + (code > high) + (code > two);
                count += (known != 0) & (known != one) & (known != two);
                lows += (uint16_t)((uint32_t)known * known);
                highs += (uint16_t)((uint32_t)known * known >> 16);
            }
            pack(calls, bytes, packed);
            packed += bytes, total += lows + ((uint64_t)highs << 16), fractions[variant] += count;
        }
        squares[variant] = total;
    }
}

// A byte for each count, in rows of `samples`, which is a multiple of 4.
void expand_counts(const uint8_t *restrict counts, long variants, long stride, long samples,
                   uint8_t *restrict calls) {
    for (long variant = 0; variant < variants; variant++, counts += stride, calls += samples) {
        long bytes = MIN(stride, samples / 4);
        for (long byte = 0; byte < bytes; byte++) {
            uint32_t four = counts[byte];
            four |= four << 12, four = (four | four << 6) & 0x03030303;
            memcpy(calls + 4 * byte, &four, 4);
        }
        memset(calls + 4 * bytes, 0, samples - 4 * bytes);
    }
}
