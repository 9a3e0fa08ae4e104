# Long loops poll for signals and cancellation, so that Ctrl-C stops them.

from cpython.exc cimport PyErr_CheckSignals

from _thread import _local

# Only the main thread receives signals. A worker sets `cancelled` here to a list, which is filled to stop it.
thread_state = _local()

cdef enum:
    # Tens of milliseconds: responsive, and infrequent enough that acquiring the GIL has no measurable cost.
    WORK_BETWEEN_CHECKS = 50_000_000


cpdef int check_interrupts() except -1 with gil:
    PyErr_CheckSignals()
    if getattr(thread_state, "cancelled", None):
        raise KeyboardInterrupt
    return 0


cdef inline int poll_interrupts(double* work_count, double work) except -1 nogil:
    """Add `work`, in units of about a nanosecond, to the counter, and check for interrupts when it is full."""
    work_count[0] += work
    if work_count[0] > WORK_BETWEEN_CHECKS:
        work_count[0] = 0
        check_interrupts()
    return 0
