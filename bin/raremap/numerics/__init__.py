"""Tail probabilities, sparse matrix products and logistic regression on plain arrays."""
