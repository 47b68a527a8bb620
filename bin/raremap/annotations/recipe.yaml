# The gruyere paper's annotations, from the columns of WGSA, dbNSFP, CADD, FAVOR, VEP, LOFTEE, SnpEff and SpliceAI.
# Columns that the annotation files lack are skipped. Names are matched ignoring case and punctuation; * is a wildcard.
splicing:
  columns: [SpliceAI*_DS_*, SpliceAI_pred, SpliceAI-*-gain, SpliceAI-*-loss]
  combine: max
  absent: zero
  per_gene: true
lof:
  columns: [LoF, VEP_ensembl_LoF]
  absent: zero
  per_gene: true
  groups: [coding]
impact:
  columns: [Annotation_Impact]
  absent: zero
  per_gene: true
  groups: [coding]
missense:
  columns: [PolyPhen, Polyphen2_HVAR_score, REVEL, REVEL_score, am_pathogenicity, AlphaMissense_score, MVP_score,
            LIST-S2_score, apc_protein_function*]
  reversed: [SIFT, SIFT_score]
  absent: zero
  per_gene: true
  groups: [coding]
conservation:
  columns: [phyloP*_primate, phyloP*_mammalian, phyloP*_placental, phastCons*_primate, phastCons*_mammalian,
            phastCons*_placental, priPhyloP, mamPhyloP, priPhCons, mamPhCons, GERP_RS, GerpRS,
            integrated_fitCons_score, H1-hESC_fitCons_score, apc_conservation*]
  reversed: [bStatistic]
deleteriousness:
  columns: [CADD_raw, CADD_phred, PHRED, DANN_score, Eigen-raw, Eigen-PC-raw, Eigen-raw_coding, Eigen-PC-raw_coding,
            fathmm-XF_score, fathmm-XF_coding_score, fathmm_xf,
            fathmm-MKL_coding_score, fathmm-MKL_non-coding_score, funseq2_noncoding_score, linsight]
roadmap:
  # Blood and brain tissues. Replace the epigenome IDs with those relevant to your trait.
  columns: [Roadmap_E030_GenoSkyline*, Roadmap_E050_GenoSkyline*, Roadmap_E051_GenoSkyline*, Roadmap_E067_GenoSkyline*,
            Roadmap_E068_GenoSkyline*, Roadmap_E069_GenoSkyline*, Roadmap_E070_GenoSkyline*, Roadmap_E072_GenoSkyline*,
            Roadmap_E073_GenoSkyline*, Roadmap_E074_GenoSkyline*, Roadmap_E124_GenoSkyline*]
  groups: [noncoding]
epigenetics:
  columns: [apc_epigenetics_active, apc_epigenetics_transcription, apc_transcription_factor]
  groups: [noncoding]
rarity:
  columns: [gnomAD_genomes_POPMAX_AF, gnomAD_genomes_AFR_AF, gnomAD_genomes_AMR_AF, gnomAD_genomes_NFE_AF,
            gnomADg_AFR_AF, gnomADg_AMR_AF, gnomADg_NFE_AF, gnomAD*_joint_POPMAX_AF]
  frequency: true
  absent: zero
enhancer:
  columns: [EnhancerFinder_brain_enhancer, FANTOM5_CAGE_peak_robust]
  absent: zero
  groups: [noncoding]
