"""A small Llama-style transformer, and two ways to spread it over ranks: DTensor's and by hand."""
