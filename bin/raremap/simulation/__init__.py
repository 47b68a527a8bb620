"""Simulated studies with known causal genes and annotation weights."""
