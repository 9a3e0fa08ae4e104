# CPU feature detection. It is compiled with no instruction-set flags, so it is safe to import on any CPU.

cdef extern from *:
    """
    #if defined(_M_X64)
    #include <intrin.h>
    static void read_cpuid(int leaf, unsigned *r) { __cpuidex((int *)r, leaf, 0); }
    #elif defined(__x86_64__)
    #include <cpuid.h>
    static void read_cpuid(int leaf, unsigned *r) { __cpuid_count(leaf, 0, r[0], r[1], r[2], r[3]); }
    #else
    static void read_cpuid(int leaf, unsigned *r) { r[0] = r[1] = r[2] = r[3] = 0; }
    #endif
    #if defined(__x86_64__)
    static unsigned read_xcr0(void) { unsigned a, d; __asm__("xgetbv" : "=a"(a), "=d"(d) : "c"(0)); return a; }
    #elif defined(_M_X64)
    static unsigned read_xcr0(void) { return (unsigned)_xgetbv(0); }
    #else
    static unsigned read_xcr0(void) { return 0; }
    #endif
    """
    void read_cpuid(int leaf, unsigned* registers)
    unsigned read_xcr0()


cdef bint has_bits(unsigned register, tuple bits):
    return all([register >> bit & 1 for bit in bits])


def get_supported_builds():
    """Return the builds that this CPU and operating system can run, slowest first."""
    cdef unsigned[4] max_leaf, basic, extended
    builds = ["baseline"]
    read_cpuid(0, max_leaf)
    if max_leaf[0] < 7:
        return builds
    read_cpuid(1, basic)
    read_cpuid(7, extended)
    # SSE3, SSSE3, FMA, SSE4.1, SSE4.2, POPCNT, OSXSAVE and AVX; the system saves YMM; BMI1, AVX2 and BMI2.
    if (has_bits(basic[2], (0, 9, 12, 19, 20, 23, 27, 28)) and has_bits(read_xcr0(), (1, 2))
            and has_bits(extended[1], (3, 5, 8))):
        builds.append("avx2")
        # The system saves the masks and ZMM; AVX-512 F, DQ, CD, BW and VL.
        if has_bits(read_xcr0(), (5, 6, 7)) and has_bits(extended[1], (16, 17, 28, 30, 31)):
            builds.append("avx512")
    return builds
