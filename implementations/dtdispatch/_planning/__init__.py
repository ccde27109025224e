"""Making plans, for both dispatchers. It runs only on a miss."""
