# Raw predictions, probabilities and predicted classes, for rows without labels.
#
# Uses: loss, matrix, sparse (SparseMatrix), memory.

cdef enum:
    MIN_VALUES_WITHOUT_GIL = 10_000  # for fewer values read and written, releasing the GIL costs more than the work


cdef inline void write_tile(const double* values, Tile tile, Py_ssize_t width, double* out) noexcept nogil:
    """Transpose `width` rows of one of the tile's buffers into `out`."""
    cdef Py_ssize_t i, k
    if width == 2:  # a constant width lets the compiler interleave whole vectors
        for i in range(tile.row_count):
            out[2 * i], out[2 * i + 1] = values[i], values[tile.stride + i]
    else:
        for k in range(width):
            for i in range(tile.row_count):
                out[i * width + k] = values[k * tile.stride + i]


cdef int allocate_loss_buffers(Matrix matrix, Loss loss, Workspace* workspace, Arena arena) except -1 nogil:
    """Allocate the tile buffers of one model, with the rows that the loss's extra parameters need."""
    matrix.allocate_tile_buffers(workspace, loss.raw_output_count + loss.extra_parameter_count, arena)
    workspace.vector_count = workspace.raw_output_count = loss.raw_output_count
    return 0


cdef bint write_predictions(
    Matrix matrix, Loss loss, Workspace* workspace, const double* offset, int output, Py_ssize_t width, double* out
) except -1 nogil:
    """Write `width` values for each row of the matrix. Return whether every raw prediction was finite."""
    cdef Py_ssize_t k, next_row = 0
    cdef double checksum = 0
    cdef const double* values
    cdef Tile tile
    while matrix.load_next_tile(&next_row, matrix.n_rows, workspace.vector_count):
        matrix.compute_raw_predictions(workspace, offset)
        tile = matrix.get_tile(workspace, 0)
        for k in range(workspace.vector_count):
            checksum += 0 * sum_values(tile.raw_predictions + k * tile.stride, tile.row_count)
        values = tile.values
        if output == RAW_PREDICTIONS:
            values = tile.raw_predictions
        elif output == LOG_PROBABILITIES:
            loss.compute_log_probabilities(tile)
        elif output == PREDICTED_CLASS:
            loss.predict_classes(tile)
        else:
            loss.compute_probabilities(tile)
            values += (loss.n_classes - width) * tile.stride
        write_tile(values, tile, width, out + matrix.tile_start * width)
    return checksum == 0


def predict_rows(Matrix matrix not None, Loss loss not None, coef, intercept, offset, int output, result):
    """Fill `result` with `output` for the rows of an uncentered matrix. Return whether all logits are finite."""
    cdef Py_ssize_t j, k, count = loss.raw_output_count, width = loss.get_output_width(output)
    cdef Py_ssize_t n_columns = matrix.n_columns
    cdef double* coef_data = get_double_pointer(coef, count * n_columns)
    cdef const double* offset_data = get_optional_double_pointer(offset, matrix.n_rows * count)
    cdef double* out = get_double_pointer(result, matrix.n_rows * width)
    cdef Workspace workspace
    cdef bint is_finite
    if len(coef) != count:
        raise ValueError(f"coef must have shape ({count}, {n_columns}), not {coef.shape}")
    if not count or not result.flags.writeable:
        raise ValueError("loss must have a raw output, and result must be writeable")
    allocate_loss_buffers(matrix, loss, &workspace, matrix.arena)
    workspace.intercepts = get_double_pointer(intercept, count + loss.extra_parameter_count)
    workspace.coefs = make_view(coef_data, n_columns)
    if loss.extra_parameter_count:
        shifts = intercept[1:] - intercept[0]
        workspace.extra_parameters = get_double_pointer(shifts, loss.extra_parameter_count)
    if count > 1 and matrix.stored_value_count > n_columns and isinstance(matrix, SparseMatrix):
        matrix.allocate_coefficients(&workspace, count, matrix.arena)  # there are enough rows to amortize a transpose
        for j in range(n_columns):
            for k in range(count):
                get_element(workspace.coefs, k, j)[0] = coef_data[k * n_columns + j]
    if matrix.stored_value_count + matrix.n_rows * width < MIN_VALUES_WITHOUT_GIL:
        return write_predictions(matrix, loss, &workspace, offset_data, output, width, out)
    with nogil:
        is_finite = write_predictions(matrix, loss, &workspace, offset_data, output, width, out)
    return is_finite
