"""The gruyere model: the joint fit of annotation weights and the per-gene test."""
