"""Statistics over rounds. Nothing here needs torch, a clock or a run directory."""
