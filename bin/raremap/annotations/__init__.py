"""Variant annotations: reading of raw scores, joining to genes, scaling, and saved weights."""
