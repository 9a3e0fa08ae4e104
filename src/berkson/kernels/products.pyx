# The two matrix products to which all dense work reduces. Each keeps a block of accumulators in registers.
# BLAS is no substitute: its thread pool is process-wide, and it cannot be fused with the loss on rows still in cache.
#
# The blocks also compile for float32 operands, selected by the type of `zeros`; `out` is always float64. Such operands
# are padded with zeros to whole vectors, and the lengths and strides of their rows are still counted in doubles.
#
# Uses: memory (MatrixView), vectors.

cdef enum:
    REGISTER_BLOCK = 4  # the maximum height of a block, and its width in vectors
    BLOCK_DEPTH = 128  # a block's strip of b, at most 32 kB, stays in L1 while it is multiplied by every row of a
    DOT_BATCH_SIZE = 32  # dot products whose lanes are summed in one loop, which vectorizes


cdef inline int get_block_width() noexcept nogil:
    return REGISTER_BLOCK if LANES == 8 else REGISTER_BLOCK - 1  # AVX-512 has 32 registers, the others 16


cdef inline single* get_single_row(MatrixView view, Py_ssize_t i) noexcept nogil:
    return <single*>get_row(view, i)


cdef inline Py_ssize_t count_doubles(Py_ssize_t single_count) noexcept nogil:
    """Return the size in doubles of `single_count` floats, padded to whole vectors."""
    return (single_count + SINGLE_LANES - 1) // SINGLE_LANES * LANES


cdef inline void multiply_block(
    Vector zeros, int rows, int vectors, MatrixView out, MatrixView a, MatrixView b,
    Py_ssize_t depth, Py_ssize_t width, double sign, const double* upcoming
) noexcept nogil:
    cdef Vector[REGISTER_BLOCK][REGISTER_BLOCK] sums
    cdef Vector[REGISTER_BLOCK] b_rows
    cdef single[REGISTER_BLOCK][REGISTER_BLOCK * 2 * MAX_LANES] singles
    cdef Py_ssize_t[REGISTER_BLOCK] offsets
    cdef Py_ssize_t k
    cdef int i, j
    for j in range(vectors):
        offsets[j] = j * LANES if j < vectors - 1 or Vector is single_vec else width - LANES
        for i in range(rows):
            sums[i][j] = zeros
    for k in range(depth):
        for j in range(vectors):
            b_rows[j] = (<const Vector*>(get_row(b, k) + offsets[j]))[0]
            if Vector is vec and rows == 1 and upcoming:
                prefetch(upcoming + k * b.row_stride + j * LANES)
        if Vector is single_vec:
            prefetch(<const char*>upcoming + k * CACHE_LINE)
        for i in range(rows):
            for j in range(vectors):
                if Vector is vec:
                    sums[i][j] += a.data[i * a.row_stride + k * a.column_stride] * b_rows[j]
                else:
                    sums[i][j] += (<const single*>a.data)[i * a.row_stride + k * a.column_stride] * b_rows[j]
    if Vector is vec:
        for i in range(rows):
            sums[i][vectors - 1] *= get_tail_mask(width)[0]
            for j in range(vectors):
                cast_to_vector(get_row(out, i) + offsets[j])[0] += sign * sums[i][j]
    else:
        for i in range(rows):
            for j in range(vectors):
                (<single_vec*>singles[i])[j] = sums[i][j]
        for i in range(rows):
            for k in range(vectors * SINGLE_LANES):
                get_row(out, i)[k] += sign * singles[i][k]


cdef inline void multiply_strip(
    Vector zeros, int rows, MatrixView out, MatrixView a, MatrixView b,
    Py_ssize_t depth, Py_ssize_t width, double sign, const double* upcoming
) noexcept nogil:
    if width > 3 * LANES and get_block_width() > 3:
        multiply_block(zeros, rows, 4, out, a, b, depth, width, sign, upcoming)
    elif width > 2 * LANES:
        multiply_block(zeros, rows, 3, out, a, b, depth, width, sign, upcoming)
    elif width > LANES:
        multiply_block(zeros, rows, 2, out, a, b, depth, width, sign, upcoming)
    else:
        multiply_block(zeros, rows, 1, out, a, b, depth, width, sign, upcoming)


cdef inline void multiply_top_rows(
    Vector zeros, Py_ssize_t height, MatrixView out, MatrixView a, MatrixView b,
    Py_ssize_t depth, Py_ssize_t width, double sign, const double* upcoming
) noexcept nogil:
    """Compute the first REGISTER_BLOCK rows of a strip of `height` rows."""
    if height >= 4:
        multiply_strip(zeros, 4, out, a, b, depth, width, sign, upcoming)
    elif height == 3:
        multiply_strip(zeros, 3, out, a, b, depth, width, sign, upcoming)
    elif height == 2:
        multiply_strip(zeros, 2, out, a, b, depth, width, sign, upcoming)
    else:
        multiply_strip(zeros, 1, out, a, b, depth, width, sign, upcoming)


cdef void multiply_matrices(
    MatrixView out, MatrixView a, MatrixView b, Py_ssize_t height, Py_ssize_t depth, Py_ssize_t width,
    double sign=1, bint upper_only=False, Py_ssize_t lookahead=0,
) noexcept nogil:
    """out += sign * a @ b, where the rows of out and b are contiguous.

    `upper_only` may skip entries below the diagonal. A one-row product prefetches b, `lookahead` doubles in advance.
    """
    cdef Py_ssize_t i, j, k, left, right, slab, strip, rows, slab_depth
    cdef double value
    cdef MatrixView target, x, y
    if width < LANES:
        for i in range(height):
            for j in range(i if upper_only else 0, width):
                value = 0
                for k in range(depth):
                    value += get_element(a, i, k)[0] * get_row(b, k)[j]
                out.data[i * out.row_stride + j] += sign * value
        return
    for slab in range((depth + BLOCK_DEPTH - 1) // BLOCK_DEPTH):
        k = slab * BLOCK_DEPTH
        slab_depth = min(BLOCK_DEPTH, depth - k)
        right = 0
        while right < width:
            strip, right = right, min(right + get_block_width() * LANES, width)
            rows = min(height, right) if upper_only else height
            for i from 0 <= i < rows by REGISTER_BLOCK:
                left = max(strip, i // LANES * LANES) if upper_only else strip
                target, x, y = get_submatrix(out, i, left), get_submatrix(a, i, k), get_submatrix(b, k, left)
                multiply_top_rows[vec](ZEROS, rows - i, target, x, y, slab_depth, right - left, sign,
                                       y.data + lookahead if lookahead else NULL)


cdef void multiply_singles(
    MatrixView out, const single* a, MatrixView b, Py_ssize_t height, Py_ssize_t depth, Py_ssize_t width, double scale,
    const char* upcoming, Py_ssize_t upcoming_bytes,
) noexcept nogil:
    """out += scale * a @ b, for a contiguous a. The rows of b and out are padded to whole `single_vec`s.

    It prefetches `upcoming_bytes` from `upcoming`, one cache line for each step of the inner loop.
    """
    cdef Py_ssize_t i, left = 0, right, offset = 0
    cdef MatrixView strip = b
    while left < width:
        right = min(left + get_block_width() * SINGLE_LANES, width)
        strip.data = <double*>(get_single_row(b, 0) + left)
        for i from 0 <= i < height by REGISTER_BLOCK:
            multiply_top_rows[single_vec](
                SINGLE_ZEROS, height - i, get_submatrix(out, i, left), make_view(<const double*>(a + i * depth), depth),
                strip, depth, count_doubles(right - left), scale,
                <const double*>(upcoming + offset) if offset < upcoming_bytes else b.data)
            offset += depth * CACHE_LINE
        left = right


cdef inline void multiply_block_by_transpose(
    Vector zeros, int rows, MatrixView out, MatrixView a, MatrixView b, Py_ssize_t b_count, Py_ssize_t length
) noexcept nogil:
    cdef Vector[REGISTER_BLOCK][DOT_BATCH_SIZE] lanes
    cdef Vector[REGISTER_BLOCK][REGISTER_BLOCK] sums
    cdef Vector factor
    cdef (const double*)[REGISTER_BLOCK] b_rows
    cdef Py_ssize_t first, k, last = length - LANES
    cdef int i, j
    for first from 0 <= first < b_count by REGISTER_BLOCK:
        for j in range(REGISTER_BLOCK):
            b_rows[j] = b.data + j * b.row_stride
        if first + REGISTER_BLOCK > b_count:  # the last block repeats a row in place of the missing ones
            for j in range(REGISTER_BLOCK):
                b_rows[j] = b_rows[j] if first + j < b_count else b.data
        b.data += REGISTER_BLOCK * b.row_stride
        for i in range(rows):
            factor = (<const Vector*>(get_row(a, i) + last))[0]
            if Vector is vec:
                factor *= get_tail_mask(length)[0]
            for j in range(REGISTER_BLOCK):
                sums[i][j] = factor * (<const Vector*>(b_rows[j] + last))[0]
        for k in range((length - 1) // LANES):
            for j in range(REGISTER_BLOCK):
                factor = (<const Vector*>b_rows[j])[k]
                if rows > 1:
                    keep_in_register(factor)
                for i in range(rows):
                    sums[i][j] += (<const Vector*>get_row(a, i))[k] * factor
        for i in range(rows):
            for j in range(REGISTER_BLOCK):
                lanes[i][first + j] = sums[i][j]
    for i in range(rows):
        for k in range(b_count):
            if Vector is vec:
                out.data[i * out.row_stride + k] += sum_lanes(<double*>lanes[i] + k * LANES)
            else:
                out.data[i * out.row_stride + k] += sum_single_lanes(<single*>lanes[i] + k * SINGLE_LANES)


cdef inline void multiply_by_transposed_batch(
    Vector zeros, MatrixView out, MatrixView a, MatrixView b, Py_ssize_t height, Py_ssize_t length, Py_ssize_t b_count
) noexcept nogil:
    """out += a @ b.T, for at most DOT_BATCH_SIZE rows of b."""
    cdef Py_ssize_t i = 0
    cdef MatrixView target, x
    while i < height:
        target, x = get_submatrix(out, i, 0), get_submatrix(a, i, 0)
        if height - i >= 4 and get_block_width() > 3:
            multiply_block_by_transpose(zeros, 4, target, x, b, b_count, length)
        elif height - i >= 3:
            multiply_block_by_transpose(zeros, 3, target, x, b, b_count, length)
        elif height - i == 2:
            multiply_block_by_transpose(zeros, 2, target, x, b, b_count, length)
        else:
            multiply_block_by_transpose(zeros, 1, target, x, b, b_count, length)
        i += get_block_width()


cdef void multiply_by_transpose(
    MatrixView out, MatrixView a, MatrixView b, Py_ssize_t height, Py_ssize_t length, Py_ssize_t width
) noexcept nogil:
    """out += a @ b.T, where the rows of all three are contiguous and those of a and b have `length` entries."""
    cdef Py_ssize_t i, j
    if length < LANES:
        for i in range(height):
            for j in range(width):
                get_row(out, i)[j] += compute_dot(get_row(a, i), get_row(b, j), length)
        return
    for j from 0 <= j < width by DOT_BATCH_SIZE:
        multiply_by_transposed_batch[vec](
            ZEROS, get_submatrix(out, 0, j), a, get_submatrix(b, j, 0), height, length, min(DOT_BATCH_SIZE, width - j))
