# The optimizers in dependency order.

include "objective.pyx"
include "batch_gradient_descent.pyx"
include "sparse_updates.pyx"
include "stochastic_gradient_descent.pyx"
include "hessian_approximation.pyx"
include "lbfgs.pyx"
include "pooled.pyx"
include "proximal_newton.pyx"
include "newton.pyx"
include "inverses.pyx"
include "firth.pyx"
