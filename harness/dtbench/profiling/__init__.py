"""`dtbench profile`: py-spy samples a worker that does nothing but make a scenario's call."""
