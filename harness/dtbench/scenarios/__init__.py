"""Scenarios: how one is defined, what its set-up is given, and how they are found."""
