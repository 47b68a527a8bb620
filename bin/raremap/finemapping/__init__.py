"""Ranks (Ionita-Laza et al. 2014) and posterior inclusion probabilities of the variants in one gene."""
