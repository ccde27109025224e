"""All that depends on torch's private names, and on its version."""
