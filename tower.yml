reports:
  "**/report.html":
    display: "Report"
  "**/summary.txt":
    display: "Summary and warnings"
  "**/genes.tsv":
    display: "Gene association tests"
  "**/variants.tsv":
    display: "Fine-mapped variants"
  "**/annotation_weights.tsv":
    display: "Annotation weights"
