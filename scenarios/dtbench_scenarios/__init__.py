"""The built-in scenarios, one module a family. Those tagged ``heavy`` stay out of a default run."""
