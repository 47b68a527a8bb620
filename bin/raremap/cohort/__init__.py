"""The samples, trait, covariates and variants of each analysis, and their quality control."""
