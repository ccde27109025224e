"""Worker processes, which fail alone.

In the parent, a `Pool` is one interpreter that has imported torch, and a `Worker` is a world of
ranks forked from it. `boot`, `server` and `seat` are the other side, and need only torch and the
standard library.
"""
