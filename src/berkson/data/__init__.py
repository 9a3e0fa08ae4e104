"""`Dataset`, the stores that hold its partitions, and the threads that process them."""
