"""Makes a run: options, then a plan, then rounds of workers, into a run directory.

`stage`, `counts`, `verify` and `yardstick` run inside workers, and the rest in the parent.
"""
