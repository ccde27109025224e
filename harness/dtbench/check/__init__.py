"""`dtbench check`: implementations against plain full tensors, and against `torch`."""
