"""The steps of a run: one function each, from named input files to a list of `Output`."""
