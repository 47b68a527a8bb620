"""Annotation weights learned from all genes under a mixture prior, and genes' posterior probabilities."""
