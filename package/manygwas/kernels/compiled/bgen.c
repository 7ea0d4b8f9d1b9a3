// The usual BGEN variant: layout 2, two alleles and 8-bit probabilities. Each function takes a run
// of variants, so that Python's lock changes hands a few times a run and not for each of them.
// genotypes/bgen_usual.py is the reference. Every length is checked.

#include <stdlib.h>

#include "reading.h"

enum { WINDOW = 256 };
enum { UNIT = 255, HEADER = 10, PLOIDY_BITS = 0x3F };  // the top bit of a ploidy means missing
// A variant's outcome, as in bgen_usual.py.
enum { DIPLOID, HAS_HAPLOIDS, UNUSUAL, WRONG_LENGTH, ABOVE_ONE };

typedef struct {
    int64_t stored, expanded;
} Size;

// The bytes at a place in a file, through a window that mostly holds all of a variant's labels.
typedef struct {
    int file;
    int64_t start, length, place;  // the length is negative after a system error
    uint8_t window[WINDOW];
} Labels;

static int64_t take_number(Labels *labels, int width) {
    if (labels->length >= 0 && labels->place + width > labels->start + labels->length) {
        labels->start = labels->place;
        labels->length = read_at(labels->file, labels->window, WINDOW, labels->start);
    }
    if (labels->place + width > labels->start + labels->length) return -1;
    labels->place += width;
    return little_endian(labels->window + (labels->place - width - labels->start), width);
}

static bool skip_text(Labels *labels, int width) {
    int64_t length = take_number(labels, width);
    if (length > 0) labels->place += length;
    return length >= 0;
}

// Reads the variants' genotype blocks end to end, as they are stored. `data` has `room` for each.
// Gives how many come before the first that cannot be usual, or minus the system's error number.
long gather_bgen(int file, const int64_t *starts, long count, long samples, bool compressed,
                 uint8_t *data, long room, Size *sizes) {
    for (long done = 0; done < count; done++) {
        Labels labels = {.file = file, .start = starts[done], .place = starts[done]};
        bool usual = skip_text(&labels, 2) && skip_text(&labels, 2) && skip_text(&labels, 2) &&
                     take_number(&labels, 4) >= 0 && take_number(&labels, 2) == 2 &&
                     skip_text(&labels, 4) && skip_text(&labels, 4);
        int64_t stored = take_number(&labels, 4) - 4 * compressed;
        int64_t expanded = compressed ? take_number(&labels, 4) : stored;
        if (labels.length < 0) return labels.length;
        if (!usual || stored <= 0 || stored > room) return done;
        if (expanded < HEADER + samples || expanded > HEADER + 3 * samples) return done;
        long found = read_at(file, data, stored, labels.place);
        if (found < stored) return found < 0 ? found : done;
        data += stored, sizes[done] = (Size){stored, expanded};
    }
    return count;
}

// libdeflate_zlib_decompress, which gives 0 if the checksum is right and the target is just filled.
typedef int Inflate(void *state, const void *data, size_t stored, void *target, size_t expanded,
                    size_t *unused);

// Gives the number of blocks before the first damaged one.
long inflate_each(Inflate *inflate, void *state, const uint8_t *data, const Size *sizes, long count,
                  uint8_t *target) {
    for (long done = 0; done < count; done++, sizes++) {
        if (inflate(state, data, sizes->stored, target, sizes->expanded, NULL)) return done;
        data += sizes->stored, target += sizes->expanded;
    }
    return count;
}

// Some writers round each probability on its own. The libraries decide about those files.
static int judge(int largest_total, int otherwise) {
    return largest_total > UNIT + 1 ? ABOVE_ONE : largest_total > UNIT ? UNUSUAL : otherwise;
}

// The bytes are P(no copy) and P(one copy), or if `phased` each haplotype's P(no copy).
static int decode_diploid(const uint8_t *restrict ploidy, const uint8_t *restrict pairs,
                          bool phased, long samples, uint16_t *restrict codes) {
    int16_t largest = 0;
    uint16_t strays = 0, unphased = phased ? 0 : 0xFFFF;
    for (long sample = 0; sample < samples; sample++) {
        uint16_t pair, missing = (int8_t)ploidy[sample] >> 7;
        memcpy(&pair, pairs + 2 * sample, 2);
        uint16_t first = pair & 0xFF, total = first + (pair >> 8);
        int16_t counted = total | missing;
        largest = counted > largest ? counted : largest, strays |= (ploidy[sample] ^ 2) & ~missing;
        codes[sample] = (2 * UNIT - total - (first & unphased)) | missing;
    }
    return strays ? UNUSUAL : judge(largest & unphased, DIPLOID);
}

// A sample has a byte for each of its chromosomes. A haploid one counts 0 or 2.
static int decode_mixed(const uint8_t *restrict ploidy, const uint8_t *restrict bytes, long length,
                        bool phased, long samples, uint16_t *restrict codes) {
    uint32_t total_ploidy = 0;
    uint16_t unphased = phased ? 0 : 0xFFFF;
    int16_t largest = 0;
    uint8_t most = 0;
    for (long sample = 0; sample < samples; sample++) {
        uint8_t one = ploidy[sample] & PLOIDY_BITS;
        total_ploidy += one, most = one > most ? one : most;
    }
    if (most > 2 || total_ploidy != length) return most > 2 ? UNUSUAL : WRONG_LENGTH;
    // Without branches, which the sexes would defeat. The header lies before the first pair.
    for (long sample = 0; sample < samples; sample++) {
        bytes += ploidy[sample] & PLOIDY_BITS;
        memcpy(codes + sample, bytes - 2, 2);
    }
    for (long sample = 0; sample < samples; sample++) {
        uint16_t one = ploidy[sample] & PLOIDY_BITS, diploid = -(one >> 1);
        uint16_t missing = (int8_t)ploidy[sample] >> 7 | -(one == 0), last = codes[sample] >> 8;
        uint16_t first = (codes[sample] & 0xFF & diploid) | (last & ~diploid), total = first + last;
        int16_t counted = (total & diploid) | missing;
        largest = counted > largest ? counted : largest;
        codes[sample] = (2 * UNIT - total - (first & diploid & unphased)) | missing;
    }
    return judge(largest & unphased, total_ploidy < 2 * samples ? HAS_HAPLOIDS : DIPLOID);
}

static int decode(const uint8_t *block, long size, long samples, uint16_t *codes) {
    const uint8_t *ploidy = block + 8, *bytes = block + HEADER + samples;
    long length = size - HEADER - samples, least = block[6], most = block[7], phased = bytes[-2];
    if (little_endian(block, 4) != samples || little_endian(block + 4, 2) != 2) return WRONG_LENGTH;
    if (bytes[-1] != 8 || phased > 1 || most > 2) return UNUSUAL;
    if (least != 2 || most != 2) return decode_mixed(ploidy, bytes, length, phased, samples, codes);
    if (length != 2 * samples) return WRONG_LENGTH;
    return decode_diploid(ploidy, bytes, phased, samples, codes);
}

// From expanded blocks that lie end to end, fills a row of `stride` codes for each: copies of the
// second allele times UNIT, or -1 if missing. `steps` choose the `wanted` samples, if not all.
// Gives the highest of the `outcomes`, or minus the system's error number.
long decode_bgen(const uint8_t *blocks, const Size *sizes, long count, long samples,
                 const int32_t *steps, long wanted, uint16_t *rows, long stride,
                 uint8_t *outcomes) {
    uint16_t *every = steps ? malloc(2 * (samples + STEP)) : NULL;
    long highest = 0;
    if (steps && !every) return -ENOMEM;
    for (long done = 0; done < count; blocks += sizes[done++].expanded, rows += stride) {
        outcomes[done] = decode(blocks, sizes[done].expanded, samples, steps ? every : rows);
        if (outcomes[done] > highest) highest = outcomes[done];
        if (steps) select_codes(every, steps, wanted, rows);
    }
    free(every);
    return highest;
}
