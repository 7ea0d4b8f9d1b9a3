// What the decoders of genotype files share. They are plain C, for any little-endian processor.

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

// The bytes read, which fall short only at the file's end, or minus the system's error number.
static inline long read_at(int file, uint8_t *target, long size, int64_t offset) {
    long done = 0;
    while (done < size) {
        long more = pread(file, target + done, size - done, offset + done);
        if (more == 0) break;
        if (more < 0 && errno != EINTR) return -errno;
        if (more > 0) done += more;
    }
    return done;
}

static inline uint32_t little_endian(const uint8_t *bytes, int width) {
    uint32_t number = 0;
    for (int byte = 0; byte < width; byte++) number |= (uint32_t)bytes[byte] << 8 * byte;
    return number;
}

enum { STEP = 16 };

// Close up the wanted codes. Each of `steps` is the first place and the length of up to STEP
// neighbours. Copies of one size are the fastest, so `every` has room for STEP codes more.
static inline void select_codes(const uint16_t *restrict every, const int32_t *steps, long wanted,
                                uint16_t *restrict kept) {
    for (; wanted >= STEP; kept += steps[1], wanted -= steps[1], steps += 2)
        memcpy(kept, every + steps[0], 2 * STEP);
    for (; wanted > 0; kept += steps[1], wanted -= steps[1], steps += 2)
        memcpy(kept, every + steps[0], 2 * steps[1]);
}
