"""`dtbench trace`: where a user's own program spends its time in torch's DTensor.

A `job` runs the script on its ranks, where `hooks` feed a `recorder`. When it ends, the `session`
gathers the `records`, has a fresh process run the `probes`, and stores their `summary`.

The private names of torch that the trace needs are in `hooks`, `calls` and `keys` alone.
"""
