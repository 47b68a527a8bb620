# Runs STAAR or FSTpackage on the genes that gene_speed.py exports.
#
# Usage: Rscript peers.R PACKAGE INPUT_DIRECTORY GENE_COUNT
# Prints one line for each gene: "gene", the seconds of one test, and the p-value of each repeat.

arguments <- commandArgs(trailingOnly = TRUE)
package_name <- arguments[1]
input_directory <- arguments[2]
gene_count <- as.integer(arguments[3])
library(package_name, character.only = TRUE)

read_input <- function(name) read.csv(file.path(input_directory, paste0(name, ".csv")))

phenotypes <- read_input("phenotypes")

if (package_name == "STAAR") {
  null_model <- fit_null_glm(y ~ ., data = phenotypes, family = binomial())
  repeat_count <- 1
  # The annotations are percentile ranks with the intercept first. STAAR takes PHRED scores without an intercept.
  compute_p_value <- function(genotypes, annotations) {
    phred_scores <- -10 * log10(1 - annotations[, -1])
    STAAR(genotypes, null_model, phred_scores, rare_maf_cutoff = 0.051)$results_STAAR_O
  }
} else {
  covariates <- as.matrix(phenotypes[names(phenotypes) != "y"])
  null_model <- FST.prelim(phenotypes$y, covariates, out_type = "D")
  # FSTpackage estimates its p-value by resampling, so it varies between repeats.
  repeat_count <- 5
  compute_p_value <- function(genotypes, annotations) {
    p_values <- FST.test(null_model, genotypes, annotations)$p.value
    p_values[3, ncol(p_values) - 1]
  }
}

for (gene_index in seq_len(gene_count) - 1) {
  annotations <- as.matrix(read_input(paste0("annotations", gene_index)))
  entries <- read_input(paste0("genotypes", gene_index))
  genotypes <- matrix(0, nrow(phenotypes), nrow(annotations))
  genotypes[cbind(entries$sample, entries$variant)] <- entries$dosage
  timing <- system.time(p_values <- replicate(repeat_count, compute_p_value(genotypes, annotations)))
  cat("gene", timing[["elapsed"]] / repeat_count, p_values, "\n")
}
