# Passes that the subclasses of Block share.
#
# Uses: block, evaluator, memory.


cdef int sum_weighted_moments(Block block, const double* weights, double* first, double* second) except -1 nogil:
    """Write the sums of z and of z ** 2, with `weights` in place of the rows' own."""
    cdef const double* row_weights = block.weight_data
    block.weight_data = weights
    try:
        return Block.sum_column_moments(block, NULL, first, second, NULL)
    finally:
        block.weight_data = row_weights


cdef object evaluate_each_theta(Block block, thetas):
    """Return the result of `Block.compute_loss_gradients`, from a pass for each theta."""
    sums = [block.compute_loss_gradient(theta) for theta in thetas]
    return LossGradient(numpy.array([part.loss for part in sums]), numpy.array([part.gradient for part in sums]))
