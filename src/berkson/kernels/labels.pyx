# Label encoding for two classes, in one pass where `numpy.unique` would sort.
#
# Uses: memory.

ctypedef fused Word:
    unsigned char
    unsigned int
    uint64_t


cdef Py_ssize_t encode_words(const Word* labels, Py_ssize_t count, int32_t* codes) noexcept nogil:
    """Write whether each label differs from the first. Return the first such index, or 0 unless there are 2 values."""
    cdef Py_ssize_t i, second_index = 0
    cdef int has_third_value = 0
    while second_index < count - 1 and labels[second_index] == labels[0]:
        second_index += 1
    cdef Word first = labels[0], second = labels[second_index]
    for i in range(count):
        codes[i] = labels[i] != first
        has_third_value |= (labels[i] != first) & (labels[i] != second)
    return 0 if has_third_value or first == second else second_index


def encode_binary_labels(labels):
    """Return the sorted classes and each row's class index, or None unless `labels` has two distinct numbers."""
    cdef Py_ssize_t i, second_index, count = len(labels), size = labels.itemsize
    if not count or size not in (1, 4, 8):
        return None
    cdef void* start = get_buffer_pointer(labels, "?bBiIlLqQfd", size, count)
    code_array = allocate_array(count, "i4")
    cdef int32_t* codes = get_int32_pointer(code_array, count)
    if size == 1:
        second_index = encode_words(<unsigned char*>start, count, codes)
    elif size == 4:
        second_index = encode_words(<unsigned int*>start, count, codes)
    else:
        second_index = encode_words(<uint64_t*>start, count, codes)
    first, second = labels.item(0), labels.item(second_index)
    if first < second:
        return labels[: second_index + 1 : second_index].copy(), code_array
    if first > second:
        for i in range(count):
            codes[i] ^= 1
        return labels[second_index::-second_index].copy(), code_array
    return None  # one class, NaN, or zeros of both signs
