"""Prediction of two inputs of a run, as in the gruyere paper: ABC enhancer-gene links and Enformer delta scores."""
