// Genotypes as planes of unsigned digits, a variant at a time so that it stays in the cache.
// ../planes.py and ../packed.py are the reference. Rows are `stride` long and padded with zeros.

#include "calls.h"

// From a .bed's bytes to copies of the allele, with the top bit set where missing.
static void unpack(const uint8_t *restrict packed, long bytes, uint8_t *restrict codes) {
    for (long byte = 0; byte < bytes; byte++) {
        uint32_t pairs = packed[byte];
        pairs |= pairs << 12, pairs |= pairs << 6;
        uint32_t low = pairs & 0x01010101, high = pairs >> 1 & 0x01010101;
        uint32_t four = (~(low | high) & 0x01010101) << 1 | (high & ~low) | (low & ~high) << 7;
        memcpy(codes + 4 * byte, &four, 4);
    }
}

// The `wanted` samples' codes, in rows of `stride`. `kept` has room for a .bed's row and a word.
void unpack_calls(const uint8_t *source, long source_stride, const uint64_t *wanted, long variants,
                  long samples, long stride, uint8_t *kept, uint8_t *codes) {
    for (long variant = 0; variant < variants; variant++, source += source_stride) {
        if (wanted) select_calls(source, source_stride, wanted, kept);
        unpack(wanted ? kept : source, (samples + 3) / 4, codes);
        memset(codes + samples, 0, stride - samples), codes += stride;
    }
}

// Hard calls, from a .bed's bytes or from int8 codes that are negative where missing.
// Gives the number of `incomplete` variants, which alone have a row in `missing`.
long split_calls(const uint8_t *source, long source_stride, bool packed, const uint64_t *wanted,
                 long variants, long samples, long stride, uint8_t *called, uint8_t *missing,
                 int64_t *incomplete, double *squares) {
    long count = 0;
    for (long variant = 0; variant < variants; variant++, source += source_stride) {
        int8_t *restrict row = (int8_t *)called + variant * stride;
        uint8_t *restrict gaps = missing + count * stride;
        if (wanted) select_calls(source, source_stride, wanted, gaps);
        if (packed) unpack(wanted ? gaps : source, (samples + 3) / 4, (uint8_t *)row);
        else memcpy(row, source, samples);
        memset(row + samples, 0, stride - samples);

        int8_t signs = 0;
        for (long sample = 0; sample < stride; sample++) signs |= row[sample];
        if (signs < 0) {
            for (long sample = 0; sample < stride; sample++) {
                gaps[sample] = row[sample] < 0;
                row[sample] = row[sample] < 0 ? 0 : row[sample];
            }
            incomplete[count++] = variant;
        }
        Vector totals = {0};
        for (const Vector *calls = (Vector *)row; calls < (Vector *)(row + stride); calls++)
            totals += word_pairs(byte_pairs(*calls, *calls), spread(0x10001));
        squares[variant] = lane_sum(totals);
    }
    return count;
}

// Unsigned, so that a missing call's is above any other.
static inline uint32_t code_at(const uint8_t *row, bool wide, long sample) {
    return wide ? ((const uint32_t *)row)[sample] : ((const uint16_t *)row)[sample];
}

// As `split_calls` for 16-bit codes, or `wide` ones, into `levels` planes of digits. A code is
// missing if it is above `most`, which is under 2^24.
long split_dosages(const uint8_t *source, long source_stride, bool wide, uint32_t most,
                   long variants, long samples, long stride, int bits, long levels, uint8_t *called,
                   uint8_t *missing, int64_t *incomplete, double *squares) {
    enum { RUN = 4096 };
    long count = 0;
    for (long variant = 0; variant < variants; variant++, source += source_stride) {
        uint32_t largest = 0;
        squares[variant] = 0;
        for (long first = 0; first < stride; first += RUN) {
            uint32_t codes[RUN];
            long length = stride - first < RUN ? stride - first : RUN;
            long real = samples - first < length ? samples - first : length, sample = 0;
            uint64_t total = 0;
            for (; sample < real; sample++) {
                uint32_t code = code_at(source, wide, first + sample);
                largest = code > largest ? code : largest, codes[sample] = code & -(code <= most);
                total += (uint64_t)codes[sample] * codes[sample];
            }
            for (; sample < length; sample++) codes[sample] = 0;
            squares[variant] += total;
            for (long level = 0; level < levels; level++) {
                uint8_t *restrict digits = called + (level * variants + variant) * stride + first;
                for (sample = 0; sample < length; sample++)
                    digits[sample] = codes[sample] >> (int)(bits * level) & ((1 << bits) - 1);
            }
        }
        if (largest > most) {
            uint8_t *restrict gaps = missing + count * stride;
            for (long sample = 0; sample < samples; sample++)
                gaps[sample] = code_at(source, wide, sample) > most;
            memset(gaps + samples, 0, stride - samples);
            incomplete[count++] = variant;
        }
    }
    return count;
}

// The squares of what `levels` planes of digits hold, as `more_levels` planes. Each has `size`.
void square(const uint8_t *digits, long size, int bits, long levels, int more_bits,
            long more_levels, uint8_t *restrict squared) {
    enum { RUN = 64 };
    for (long first = 0; first < size; first += RUN) {
        uint32_t codes[RUN] = {0};
        uint64_t squares[RUN];
        for (long level = 0; level < levels; level++)
            for (int i = 0; i < RUN; i++)
                codes[i] |= (uint32_t)digits[level * size + first + i] << (int)(bits * level);
        for (int i = 0; i < RUN; i++) squares[i] = (uint64_t)codes[i] * codes[i];
        for (long level = 0; level < more_levels; level++)
            for (int i = 0; i < RUN; i++) {
                squared[level * size + first + i] = squares[i] & ((1 << more_bits) - 1);
                squares[i] >>= more_bits;
            }
    }
}

// What `levels` planes of digits hold, as `more_levels` planes of words. Each has `size`.
void widen_digits(const uint8_t *digits, long size, int bits, long levels, int more_bits,
                  long more_levels, uint16_t *restrict words) {
    enum { RUN = 64 };
    for (long first = 0; first < size; first += RUN) {
        uint32_t codes[RUN] = {0};
        for (long level = 0; level < levels; level++)
            for (int i = 0; i < RUN; i++)
                codes[i] |= (uint32_t)digits[level * size + first + i] << (int)(bits * level);
        for (long level = 0; level < more_levels; level++)
            for (int i = 0; i < RUN; i++) {
                words[level * size + first + i] = codes[i] & ((1 << more_bits) - 1);
                codes[i] >>= more_bits;
            }
    }
}
