"""Null models, the score statistics that they produce, and the gene tests that use those statistics.

This file imports nothing, so that `registry` can be imported without loading NumPy.
"""
