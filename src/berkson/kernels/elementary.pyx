# Branch-free exp, log1p, sigmoid and softplus. Calls to libm would prevent the loops around them from vectorizing.
#
# Uses: vectors (pad_length).

from libc.math cimport fabs

cdef extern from * nogil:
    const double LOG_2 "0.6931471805599453"
    const double LOG2_E "1.4426950408889634"

cdef union DoubleBits:
    double value
    uint64_t bits


cdef inline double round_to_power_of_two(double exponent, int extra, double* rounded) noexcept nogil:
    """Return 2**(k + extra), where k, which is written to `rounded`, is the integer nearest to `exponent`."""
    cdef DoubleBits k
    k.value = exponent + 6755399441055744.0  # adding 1.5 * 2**52 leaves an integer in the low bits
    rounded[0] = k.value - 6755399441055744.0
    k.bits = (k.bits + 1023 + extra) << 52
    return k.value


cdef inline double compute_exp_nonpositive(double x) noexcept nogil:
    """exp(x) for x <= 0, as 2**k * exp(r) with |r| <= log(2) / 2, where 14 terms of Taylor's series reach 4e-18."""
    x = -800.0 if x < -800.0 else x  # already 0 in double precision
    cdef double k
    cdef double power = round_to_power_of_two(x * LOG2_E, 200, &k)  # scaled up, so that it is never subnormal
    cdef double r = (x - k * 0.6931471803691238) - k * 1.9082149292705877e-10  # log(2), in parts that multiply exactly
    cdef double r2 = r * r, r4 = r2 * r2
    cdef double low = (1.0 / 2 + r * (1.0 / 6)) + r2 * (1.0 / 24 + r * (1.0 / 120))
    cdef double middle = (1.0 / 720 + r * (1.0 / 5040)) + r2 * (1.0 / 40320 + r * (1.0 / 362880))
    cdef double high = (1.0 / 3628800 + r * (1.0 / 39916800)) + r2 * (1.0 / 479001600 + r * (1.0 / 6227020800.0))
    return (1 + (r + r2 * (low + r4 * (middle + r4 * high)))) * power * 6.223015277861142e-61


cdef inline double compute_log_of_sum(double base, double x) noexcept nogil:
    """log(base + x) for a base of 0 or 1, as k log(2) + 2 atanh(t / 2) with 2**k within a factor sqrt(2) of the sum."""
    cdef DoubleBits power, k
    power.value = (base + x) * 1.4142135623730951
    k.bits = power.bits >> 52 | 0x4330000000000000ULL  # 2**52 + 1023 + k
    power.bits &= 0x7FF0000000000000ULL
    cdef double excess = x - (power.value - base)
    cdef double t = excess / (0.5 * excess + power.value)
    cdef double z = 0.25 * t * t, z2 = z * z, z4 = z2 * z2
    cdef double low = (1.0 / 3 + z * (1.0 / 5)) + z2 * (1.0 / 7 + z * (1.0 / 9))
    cdef double high = (1.0 / 11 + z * (1.0 / 13)) + z2 * (1.0 / 15 + z * (1.0 / 17))
    return (k.value - 4503599627371519.0) * LOG_2 + (t + t * z * (low + z4 * (high + z4 * (1.0 / 19))))


cdef inline double compute_log1p(double x) noexcept nogil:
    """log(1 + x) for x >= 0."""
    return compute_log_of_sum(1, x)


cdef inline double compute_log(double x) noexcept nogil:
    """log(x) for a positive x that is not subnormal."""
    return compute_log_of_sum(0, x)


cdef inline double compute_sigmoid(double logit, double exponential) noexcept nogil:
    """1 / (1 + exp(-logit)), given exp(-|logit|)."""
    return (1.0 if logit >= 0 else exponential) / (1 + exponential)


cdef inline double compute_softplus(double logit, double exponential) noexcept nogil:
    """log(1 + exp(logit)), given exp(-|logit|)."""
    return compute_log1p(exponential) + (logit if logit > 0 else 0.0)


cdef inline double compute_other_class_probability(double bits, double* true_probability) noexcept nogil:
    """1 / (1 + 2**bits) with minimal latency, for sequentially dependent updates. It is accurate down to 1e-301.

    The Pade approximant 2**r = (even + r * odd) / (even - r * odd), accurate to 2e-19, needs no division of its own.
    """
    if not fabs(bits) < 1000:  # rarely true, and a predicted branch adds no latency
        bits = 1000 if bits > 0 else -1000 if bits < 0 else bits
    cdef double k, c = LOG_2 * LOG_2
    cdef double power = round_to_power_of_two(bits, 0, &k), r = bits - k, r2 = r * r, r4 = r2 * r2
    cdef double even = (1 + r2 * (c * 5 / 44)) + r4 * (c * c / 792 + r2 * (c * c * c / 665280))
    cdef double odd = (LOG_2 / 2 + r2 * (LOG_2 * c / 66)) + r4 * (LOG_2 * c * c / 15840)
    cdef double other_term = even - r * odd, true_term = even + r * odd
    true_probability[0] = power * true_term / (other_term + power * true_term)
    return other_term / (other_term + power * true_term)


cdef void compute_exponentials(const double* logits, double* out, Py_ssize_t count) noexcept nogil:
    """Write exp(-|logits|). Both arrays are padded to whole vectors."""
    cdef Py_ssize_t i
    for i in range(pad_length(count)):
        out[i] = compute_exp_nonpositive(-fabs(logits[i]))
