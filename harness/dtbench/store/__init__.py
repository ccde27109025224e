"""The run directory: its model, reader and writer. Nothing here imports torch."""
