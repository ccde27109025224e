"""The dispatcher in Python, one module a stage. Start at `enter`.

    enter -> unwrap -> lookup -> redistribute -> local_op -> wrap -> aliasing

`csrc/` has the same stages under the same names.
"""
