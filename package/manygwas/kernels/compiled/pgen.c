// The biallelic records of a .pgen, as PLINK 2's specification lays them out. pgenlib is the
// reference, but gives only bytes or floats. Every length and sample number is checked.
// The file's calls take two bits: 0, 1 or 2 copies of ALT, or 3 if missing.

#include <stdlib.h>

#include "reading.h"

// A record's kind: how its calls are stored, then which further tracks follow them.
enum { PLAIN, ONE_BIT, LINKED, LINKED_INVERTED, ALL_REFERENCE = 5, STORAGE = 7 };
enum { MULTIALLELIC = 0x08, PHASED = 0x10, PHASED_DOSAGES = 0x80 };
enum { LISTED_DOSAGES = 0x20, ALL_DOSAGES = 0x40, MARKED_DOSAGES = 0x60 };
enum { UNIT = 1 << 14, MISSING = 0xFFFF, GROUP = 64, READ_AHEAD = 1 << 17 };

typedef struct {
    const uint8_t *next, *end;
} Bytes;

typedef struct {
    int file, error;
    const uint8_t *kinds;
    const int64_t *offsets;
    long samples, width, base_record;
    uint8_t *window, *base, *linked;  // `base` holds the calls that linked records differ from
    int64_t window_start, window_end;
    uint32_t *listed;
} Decoder;

static inline const uint8_t *take(Bytes *bytes, long count) {
    return count > bytes->end - bytes->next ? NULL : (bytes->next += count) - count;
}

// Seven bits a byte, lowest first. -1 if it is cut short or too long.
static inline long take_varint(Bytes *bytes) {
    long number = 0;
    for (int shift = 0; shift < 35 && bytes->next < bytes->end; shift += 7) {
        number |= (long)(*bytes->next & 127) << shift;
        if (*bytes->next++ < 128) return number;
    }
    return -1;
}

// Puts a difflist's samples in `listed`, and gives their number or -1. It has `calls` if asked.
static long take_list(Decoder *decoder, Bytes *record, const uint8_t **calls) {
    Bytes bytes = *record;
    long samples = decoder->samples, count = take_varint(&bytes), sample = -1;
    if (count < 0 || count > samples) return -1;
    int width = 1 + (samples >= 1 << 8) + (samples >= 1 << 16) + (samples >= 1 << 24);
    long groups = (count + GROUP - 1) / GROUP;
    // Each group's first sample, then the groups' sizes, which serve only to skip them.
    const uint8_t *firsts = take(&bytes, count ? groups * (width + 1) - 1 : 0);
    if (!firsts || (calls && !(*calls = take(&bytes, (count + 3) / 4)))) return -1;
    for (long i = 0; i < count; i++) {
        long step = i % GROUP ? take_varint(&bytes)
                              : little_endian(firsts + i / GROUP * width, width) - sample;
        if (step <= 0 || (sample += step) >= samples) return -1;
        decoder->listed[i] = sample;
    }
    *record = bytes;
    return count;
}

static bool take_differences(Decoder *decoder, Bytes *record, uint8_t *calls) {
    const uint8_t *values = NULL;
    long count = take_list(decoder, record, &values);
    for (long i = 0; i < count; i++) {
        uint32_t sample = decoder->listed[i], shift = sample % 4 * 2;
        uint8_t value = values[i / 4] >> i % 4 * 2 & 3;
        calls[sample / 4] = (calls[sample / 4] & ~(3 << shift)) | value << shift;
    }
    return count >= 0;
}

// A bit for each sample chooses between the two commonest calls.
static bool take_one_bit(Bytes *record, long samples, uint16_t *restrict eights) {
    const uint8_t *restrict bits = take(record, 1 + (samples + 7) / 8);
    if (!bits) return false;
    uint16_t lower = bits[0] / 4, gap = bits[0] % 4;
    if (!gap || lower + gap > 3) return false;
    for (long byte = 0; byte < (samples + 7) / 8; byte++) {
        uint16_t spread = bits[1 + byte];
        spread = (spread | spread << 4) & 0x0F0F;
        spread = (spread | spread << 2) & 0x3333;
        spread = (spread | spread << 1) & 0x5555;
        eights[byte] = lower * 0x5555 + gap * spread;
    }
    return true;
}

// The records up to `last` will be wanted too, so small ones are read together.
static bool load(Decoder *decoder, long record, long last, Bytes *bytes) {
    int64_t start = decoder->offsets[record], end = decoder->offsets[record + 1];
    if (start < decoder->window_start || end > decoder->window_end) {
        int64_t size = decoder->offsets[last + 1] - start;
        if (size > end - start + READ_AHEAD) size = end - start + READ_AHEAD;
        size = read_at(decoder->file, decoder->window, size, start);
        if (size < 0) decoder->error = size;
        if (size < end - start) return false;
        decoder->window_start = start, decoder->window_end = start + size;
    }
    bytes->next = decoder->window + (start - decoder->window_start);
    bytes->end = bytes->next + (end - start);
    return true;
}

static inline bool is_linked(uint8_t kind) { return (kind & 6) == LINKED; }

// A record's calls, or NULL. Leaves its further tracks in `rest`.
static const uint8_t *read_calls(Decoder *decoder, long record, long last, Bytes *rest) {
    long width = decoder->width, storage = decoder->kinds[record] & STORAGE;
    uint8_t *restrict calls = is_linked(storage) ? decoder->linked : decoder->base;
    if (is_linked(storage)) {
        long base = record;
        while (base >= 0 && is_linked(decoder->kinds[base])) base--;
        if (base < 0) return NULL;
        if (base != decoder->base_record && !read_calls(decoder, base, base, rest)) return NULL;
        memcpy(calls, decoder->base, width);
    } else {
        decoder->base_record = record;
    }
    if (!load(decoder, record, last, rest)) return NULL;
    if (storage == ALL_REFERENCE) return memset(calls, 0, width);  // as pgenlib reads it
    if (storage == PLAIN) {
        const uint8_t *stored = take(rest, width);
        return stored ? memcpy(calls, stored, width) : NULL;
    }
    if (storage == ONE_BIT && !take_one_bit(rest, decoder->samples, (uint16_t *)calls)) return NULL;
    if (storage > LINKED_INVERTED) memset(calls, storage % 4 * 0x55, width);
    if (!take_differences(decoder, rest, calls)) return NULL;
    if (storage == LINKED_INVERTED)
        for (long byte = 0; byte < width; byte++) calls[byte] ^= (~calls[byte] & 0x55) << 1;
    return calls;
}

// A .bed has 11 for no copy, 10 for one, 00 for two and 01 if missing.
static void as_bed(const uint8_t *restrict calls, long samples, uint8_t *restrict row) {
    long width = (samples + 3) / 4;
    for (long byte = 0; byte < width; byte++)
        row[byte] = ~(calls[byte] ^ (calls[byte] >> 1 & 0x55));
    row[width - 1] &= 0xFF >> 2 * (-samples & 3);
}

static long count_bits(const uint8_t *bytes, long bits) {
    long count = 0, byte = 0;
    for (uint64_t word; byte + 8 <= bits / 8; byte += 8)
        memcpy(&word, bytes + byte, 8), count += __builtin_popcountll(word);
    for (long bit = 8 * byte; bit < bits; bit++) count += bytes[bit / 8] >> bit % 8 & 1;
    return count;
}

// A flag, then a bit for each heterozygote. If the flag is set, each set bit has a further one.
static bool skip_phases(Bytes *rest, const uint16_t *codes, long samples) {
    uint32_t heterozygotes = 0;
    for (long sample = 0; sample < samples; sample++) heterozygotes += codes[sample] == UNIT;
    const uint8_t *bits = take(rest, 1 + heterozygotes / 8);
    return bits && (!(bits[0] & 1) || take(rest, (count_bits(bits, 1 + heterozygotes) + 6) / 8));
}

static inline uint16_t dosage_at(const uint8_t *dosages, long i) {
    uint16_t dosage;
    return memcpy(&dosage, dosages + 2 * i, 2), dosage;
}

// Puts the stored dosages in place of their samples' calls.
static bool take_dosages(Decoder *decoder, Bytes *rest, int storage, uint16_t *restrict codes) {
    long samples = decoder->samples, count = samples, bytes = (samples + 7) / 8;
    const uint8_t *marks = NULL;
    if (storage == LISTED_DOSAGES) count = take_list(decoder, rest, NULL);
    if (storage == MARKED_DOSAGES)
        count = (marks = take(rest, bytes)) ? count_bits(marks, samples) : -1;
    const uint8_t *restrict dosages = count < 0 ? NULL : take(rest, 2 * count);
    if (!dosages) return false;
    uint16_t most = 0, absent = storage == ALL_DOSAGES;  // adding it takes MISSING round to 0
    for (long i = 0; i < count; i++) {
        uint16_t shifted = dosage_at(dosages, i) + absent;
        most = shifted > most ? shifted : most;
    }
    if (most > 2 * UNIT + absent) return false;

    if (storage == ALL_DOSAGES) {
        for (long i = 0; i < count; i++) {
            uint16_t dosage = dosage_at(dosages, i), call = codes[i];
            codes[i] = dosage == MISSING ? call : dosage;
        }
    } else if (storage == LISTED_DOSAGES) {
        for (long i = 0; i < count; i++) codes[decoder->listed[i]] = dosage_at(dosages, i);
    } else {
        for (long first = 0, i = 0; first < samples; first += 64) {
            uint64_t word = 0;
            if (samples - first >= 64) memcpy(&word, marks + first / 8, 8);
            else memcpy(&word, marks + first / 8, bytes - first / 8);
            if (samples - first < 64 && word >> (samples - first)) return false;
            for (; word; word &= word - 1)
                codes[first + __builtin_ctzll(word)] = dosage_at(dosages, i++);
        }
    }
    return true;
}

// Fills a row of `stride` bytes for each of `records`, which number `kinds` and `offsets`, and
// are at most `longest` bytes. With no `wanted` samples, a row is a .bed's bytes for the whole
// file. Otherwise it is their 16-bit dosages, which `steps` choose if they are not all.
// A multiallelic record's row is left to the caller.
// Gives the number of records before the first damaged one, or minus the system's error number.
long read_pgen(int file, const uint8_t *kinds, const int64_t *offsets, long longest,
               const int64_t *records, long count, long samples, const int32_t *steps, long wanted,
               uint8_t *rows, long stride) {
    long width = (samples + 3) / 4, done = 0, last = -1;
    Decoder decoder = {
        .file = file, .kinds = kinds, .offsets = offsets, .samples = samples, .width = width,
        .base_record = -1, .window = malloc(longest + READ_AHEAD), .base = malloc(width + 1),
        .linked = malloc(width), .listed = malloc(4 * samples),
    };
    uint16_t *every = malloc(2 * (samples + STEP)), fours[256][4];
    if (!decoder.window || !decoder.base || !decoder.linked || !decoder.listed || !every)
        decoder.error = -ENOMEM;
    for (int byte = 0; wanted && byte < 256; byte++)
        for (int i = 0; i < 4; i++)
            fours[byte][i] = (byte >> 2 * i & 3) == 3 ? MISSING : (byte >> 2 * i & 3) * UNIT;

    for (; done < count && !decoder.error; done++, rows += stride) {
        if (last < done) last = done;
        while (last + 1 < count && (uint64_t)(records[last + 1] - records[last]) <= 1) last++;
        uint8_t kind = kinds[records[done]], dosages = kind & MARKED_DOSAGES;
        if (kind & MULTIALLELIC) continue;
        Bytes rest;
        const uint8_t *calls = read_calls(&decoder, records[done], records[last], &rest);
        if (!calls) break;
        uint8_t unread = kind & (PHASED | MARKED_DOSAGES | PHASED_DOSAGES);
        if (!wanted) {
            as_bed(calls, samples, rows);
        } else {
            uint16_t *codes = steps ? every : (uint16_t *)rows;
            for (long byte = 0; byte < samples / 4; byte++)
                memcpy(codes + 4 * byte, fours[calls[byte]], 8);
            memcpy(codes + samples / 4 * 4, fours[calls[width - 1]], samples % 4 * 2);
            if (kind & PHASED && !skip_phases(&rest, codes, samples)) break;
            if (dosages && !take_dosages(&decoder, &rest, dosages, codes)) break;
            if (steps) select_codes(every, steps, wanted, (uint16_t *)rows);
            unread &= PHASED_DOSAGES;
        }
        if (!unread && rest.next != rest.end) break;
    }
    free(decoder.window), free(decoder.base), free(decoder.linked), free(decoder.listed);
    free(every);
    return decoder.error ? decoder.error : done;
}
