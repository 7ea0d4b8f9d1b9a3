// Stands in for the compiler's header, so that the AVX-512 builds run on any processor.
#define SIMDE_NO_NATIVE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#undef _mm512_madd_epi16  // SIMDe 0.7 gives it four arguments
#define _mm512_madd_epi16 simde_mm512_madd_epi16

#define vpaddw(sums, a, b) NATIVE(add_epi16, a, b)
#define vpaddd(sums, a, b) NATIVE(add_epi32, a, b)
#define vpdpbusd(sums, a, b) (Vector) simde_mm512_dpbusd_epi32((__m512i)(sums), (__m512i)(a), (__m512i)(b))
#define vpdpwssd(sums, a, b) (Vector) simde_mm512_dpwssd_epi32((__m512i)(sums), (__m512i)(a), (__m512i)(b))
#define IN_PLACE(name, sums, a, b) sums = name(sums, a, b)
