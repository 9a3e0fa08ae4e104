"""The public classes and functions on arrays."""
