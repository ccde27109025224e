"""The way from one implementation to another, a step at a time."""
