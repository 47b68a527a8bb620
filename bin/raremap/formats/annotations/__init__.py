"""Readers of variant annotation files: the outputs of annotation tools, and score databases."""
