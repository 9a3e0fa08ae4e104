# Seeded random numbers that are identical on every platform and use no global state.
#
# Uses: memory.

from libc.stdint cimport uint32_t, uint64_t


cdef inline double draw_uniform(uint64_t* state) noexcept nogil:
    """Return a number in [0, 1): the high bits of a linear congruential generator with Knuth's MMIX constants."""
    state[0] = state[0] * 6364136223846793005ULL + 1442695040888963407ULL
    return <long long>(state[0] >> 11) * (1.0 / 9007199254740992.0)


cdef uint64_t seed_generator(uint64_t seed) noexcept nogil:
    """Return a state for `draw_uniform`, hashed so that consecutive seeds give unrelated streams."""
    seed = (seed + 1) * 0x9E3779B97F4A7C15ULL
    return (seed ^ seed >> 32) * 0x9E3779B97F4A7C15ULL


cdef inline double hash_to_uniform(uint32_t row, uint32_t salt) noexcept nogil:
    """Return a number in [0, 1) that depends only on `row` and `salt`, and so not on the partitioning."""
    cdef uint32_t hashed = row * 0x9E3779B1U + salt
    hashed = (hashed ^ hashed >> 16) * 0x85EBCA6BU  # the constants of MurmurHash3's finalizer
    hashed = (hashed ^ hashed >> 13) * 0xC2B2AE35U
    return <int>(hashed >> 1) * (1.0 / 2147483648.0)


cdef void shuffle_indices(Py_ssize_t* order, Py_ssize_t count, uint64_t* state) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(1, count):
        j = <Py_ssize_t>(draw_uniform(state) * (i + 1))
        order[i], order[j] = order[j], order[i]


def generate_row_orders(Py_ssize_t n_rows, bint shuffled, uint64_t seed):
    """Yield the row order of each epoch of stochastic gradient descent."""
    cdef uint64_t state = seed_generator(seed)
    order = numpy.arange(n_rows, dtype=numpy.intp)
    while True:
        if shuffled:
            shuffle_indices(get_index_pointer(order, n_rows), n_rows, &state)
        yield order.copy()
