"""The solvers: Newton's method, Firth's method and gradient descent. The entry point is `fitting.fit_dataset`."""
