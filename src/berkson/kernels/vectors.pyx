# SIMD primitives. `vec` is LANES doubles in one register, and `single_vec` is SINGLE_LANES floats; Cython treats them
# as scalars. Reductions keep an accumulator for each lane, so they vectorize with no flag that reorders arithmetic.

cdef extern from * nogil:
    """
    #if defined(__GNUC__) || defined(__clang__)
    typedef double vec __attribute__((vector_size(VECTOR_BYTES), aligned(8), may_alias));
    typedef float single;
    typedef single single_vec __attribute__((vector_size(VECTOR_BYTES), aligned(4), may_alias));
    #define prefetch(address) __builtin_prefetch(address, 0, 2)
    #undef CYTHON_INLINE  /* register blocks are specialized by inlining them with constant sizes */
    #define CYTHON_INLINE inline __attribute__((always_inline))
    #else
    typedef double vec, single, single_vec;  /* without vectors, float32 would be no faster */
    #define prefetch(address)
    #endif
    #if defined(__GNUC__) && defined(__AVX__)  /* otherwise GCC loads a reused operand again for each use */
    #define keep_in_register(value) __asm__("" : "+v"(value))
    #else
    #define keep_in_register(value)
    #endif
    #define LANES ((Py_ssize_t)(sizeof(vec) / sizeof(double)))
    #define SINGLE_LANES ((Py_ssize_t)(sizeof(vec) / sizeof(single)))
    #define cast_to_vector(address) ((vec *)(address))
    static const vec ZEROS = {0};
    static const single_vec SINGLE_ZEROS = {0};
    """
    ctypedef double vec
    ctypedef float single
    ctypedef float single_vec
    enum:
        LANES
        SINGLE_LANES
    const vec ZEROS
    const single_vec SINGLE_ZEROS
    vec* cast_to_vector(const double* address)
    void prefetch(const void* address)
    void keep_in_register(double value)

ctypedef fused Vector:
    vec
    single_vec

cdef enum:
    MAX_LANES = 8

# A slice of this masks all but the last lanes, for loops whose final vector overlaps the previous one.
cdef double[2 * MAX_LANES] TAIL_MASKS = [0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1]


cdef inline vec* get_tail_mask(Py_ssize_t length) noexcept nogil:
    return cast_to_vector(&TAIL_MASKS[MAX_LANES - (pad_length(length) - length)])


cdef inline Py_ssize_t pad_length(Py_ssize_t length) noexcept nogil:
    return (length + LANES - 1) // LANES * LANES


cdef inline double sum_lanes(const double* lanes) noexcept nogil:
    if LANES == 8:
        return ((lanes[0] + lanes[1]) + (lanes[2] + lanes[3])) + ((lanes[4] + lanes[5]) + (lanes[6] + lanes[7]))
    if LANES == 4:
        return (lanes[0] + lanes[1]) + (lanes[2] + lanes[3])
    return lanes[0] + lanes[1] if LANES == 2 else lanes[0]


cdef inline single sum_single_lanes(const single* lanes) noexcept nogil:
    cdef single[MAX_LANES] pairs
    cdef Py_ssize_t i, count = SINGLE_LANES // 2
    if not count:
        return lanes[0]
    for i in range(count):
        pairs[i] = lanes[2 * i] + lanes[2 * i + 1]
    if count == 8:
        for i in range(4):
            pairs[i] = pairs[2 * i] + pairs[2 * i + 1]
    return pairs[0] + pairs[1] if count == 2 else (pairs[0] + pairs[1]) + (pairs[2] + pairs[3])


cdef inline double sum_values(const double* values, Py_ssize_t length) noexcept nogil:
    cdef vec lanes = ZEROS
    cdef double remainder = 0
    cdef Py_ssize_t i, vector_count = length // LANES
    for i in range(vector_count):
        lanes += cast_to_vector(values)[i]
    for i in range(vector_count * LANES, length):
        remainder += values[i]
    return sum_lanes(<double*>&lanes) + remainder


cdef double compute_dot(const double* a, const double* b, Py_ssize_t length) noexcept nogil:
    cdef vec even = ZEROS, odd = ZEROS
    cdef double remainder = 0
    cdef Py_ssize_t i, pair_count = length // (2 * LANES)
    for i in range(pair_count):
        even += cast_to_vector(a)[2 * i] * cast_to_vector(b)[2 * i]
        odd += cast_to_vector(a)[2 * i + 1] * cast_to_vector(b)[2 * i + 1]
    for i in range(2 * pair_count * LANES, length):
        remainder += a[i] * b[i]
    even += odd
    return sum_lanes(<double*>&even) + remainder


cdef inline void add_scaled(double* out, double factor, const double* values, Py_ssize_t length) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(length):
        out[i] += factor * values[i]


cdef inline void multiply_elementwise(double* values, const double* factors, Py_ssize_t length) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(length):
        values[i] *= factors[i]
