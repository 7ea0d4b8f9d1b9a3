// Calls a library's functions for a process on another architecture. Arrays lie in a shared file.

#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct {
    char name[32];
    int64_t is_constant, arrays, n[24];  // `arrays` marks the numbers that are places in the file
    double real[4];                      // which have registers of their own
} Request;

#define SIX(type) type, type, type, type, type, type
#define FROM(n) (n)[0], (n)[1], (n)[2], (n)[3], (n)[4], (n)[5]
typedef long Function(double, double, double, double, SIX(long), SIX(long), SIX(long), SIX(long));

int main(int count, char **arguments) {
    void *library = dlopen(arguments[1], RTLD_NOW);
    int file = open(arguments[2], O_RDWR);
    char *shared = mmap(0, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    for (Request r; library && read(0, &r, sizeof r) == sizeof r;) {
        void *found = dlsym(library, r.name);
        for (int k = 0; k < 24; k++) r.n[k] += r.arrays >> k & 1 ? (intptr_t)shared : 0;
        long result = r.is_constant ? *(long *)found
                                    : ((Function *)found)(r.real[0], r.real[1], r.real[2], r.real[3], FROM(r.n),
                                                          FROM(r.n + 6), FROM(r.n + 12), FROM(r.n + 18));
        if (write(1, &result, sizeof result) < 0) break;
    }
}
