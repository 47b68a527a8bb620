"""Raw values of genes' variants from every annotation file format."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyBigWig
import pysam
import pytest
from scipy import sparse
from studies import format_snpeff_vcf, format_vep_vcf

from raremap.annotations.joining import AnnotationJoin
from raremap.annotations.values import open_annotation_file, read_annotation_values, resolve_spec
from raremap.errors import InputError

GENES = pd.DataFrame({"gene_id": ["ENSG01", ""], "symbol": ["OLD_NAME", "B"]})


def build_variants(*names):
    """Build a table of variants on chromosome 1 from names of the form `pos:ref:alt`."""
    variants = pd.DataFrame([name.split(":") for name in names], columns=["pos", "ref", "alt"]).astype({"pos": int})
    return variants.assign(chrom="1", site=variants.index, flipped=False)


def join_values(files, variants, genes=GENES, build="GRCh38"):
    """Return every column's raw values as nested lists, by gene and then variant. All genes contain all variants.

    A missing value is None, or "major" if the file can describe only the major allele.
    """
    reader = open_annotation_file(files, build)
    spec = resolve_spec(reader, None)
    members = sparse.csr_array(np.ones((len(genes), len(variants)), bool))
    join = AnnotationJoin(
        [read_annotation_values(reader, spec, variants)],
        spec,
        genes=genes,
        variants=variants,
        members=members,
        link_scores=np.zeros(members.nnz),
    )
    values_by_column = {}
    for annotation in spec.values():
        for name in annotation.signed_columns:
            column = join.get_column(annotation.get_column_key(name))
            rounded_values = [None if np.isnan(value) else round(value, 6) for value in column.values]
            unit_values = np.where(column.is_major_only, "major", np.array(rounded_values, object))
            values_by_column[name] = unit_values[join.members.indices].reshape(len(genes), -1).tolist()
    return values_by_column


@pytest.fixture
def read_values(tmp_path):
    """Return a function that writes `text` to a file, with a tab for every two spaces, and calls `join_values`."""

    def read_values(text, *variant_names, file_name="scores.tsv", **options):
        path = tmp_path / file_name
        path.write_text(text.replace("  ", "\t"))
        return join_values([path], build_variants(*variant_names), **options)

    return read_values


def test_scores_apply_to_minor_allele_once(tmp_path):
    path = tmp_path / "scores"
    path.write_text(
        "CHROM POS REF ALT cadd\n"
        "chr1 1 A G 1\n"
        "chr1 1 A G 5\n"
        "1 2 C T 2\n"
        "1 3 CA C 3\n"
        "1 4 G T 4\n"
        "1 4 GTAC GTC 6\n"
        "2 1 A G 9\n"
        "1 8 CT - 7\n"
    )
    variants = build_variants(
        "1:A:G",  # The file has two rows for this variant.
        "2:T:C",  # PLINK swapped REF and ALT.
        "3:C:CA",  # An indel does not match with swapped alleles.
        "4:G:T",  # REF is the minor allele.
        "5:TA:T",  # The file pads the alleles.
        "7:ACT:A",  # The file omits the anchor base.
    )
    variants["flipped"] = [False, True, False, True, False, False]
    assert join_values([path], variants)["cadd"] == [[5, 2, None, "major", 6, 7]] * 2


def test_generic_table_with_genes_and_list_values(read_values):
    text = (
        "chrom  pos  ref  alt  gene  sift  x\n"
        "1  1  A  C  ENSG01.5_2  0.3;.;0.05  1\n"
        "1  1  A  C  B  0.9  2\n"
        "1  2  A  C  .  .  3\n"
    )
    assert read_values(text, "1:A:C", "2:A:C") == {"-sift": [[-0.05, None], [-0.9, None]], "x": [[1, 3], [2, 3]]}
    with pytest.raises(InputError, match=r"column 'x', row 1:2:A:C: '0\.1,0\.2' is not a number"):
        read_values(text.replace("  3\n", "  0.1,0.2\n"), "2:A:C")


def test_snpeff_impact_is_a_score_for_each_gene_and_allele(read_values):
    text = format_snpeff_vcf(
        (10, "A", "T", "T|stop_gained|HIGH|A|ENSG01|protein_coding|,T|upstream_gene_variant|MODIFIER|B|ENSG02|lncRNA|"),
        (20, "A", "C,G", "G|synonymous_variant|LOW|B|ENSG02|Coding|,C|missense_variant|MODERATE|B|ENSG02|Coding|"),
    )
    actual = read_values(text, "10:A:T", "20:A:C", "20:A:G", file_name="snpeff.vcf")
    assert actual == {"annotation_impact": [[3, None, None], [None, 2, 1]]}


def test_vep_vcf_scores_are_per_gene_and_lof_requires_high_confidence(read_values):
    spliceai = "A&0.00&0.91&0.08&0.00&-28&46&1&31"
    snv_consequences = [
        f"T|stop_gained|A|ENSG01|HC|tolerated(0.4)|25|{spliceai}",
        f"T|missense_variant|A|ENSG01||deleterious(0.01)|25|{spliceai}",
        f"T|downstream_gene_variant|B|ENSG02|||25|{spliceai}",
    ]
    text = format_vep_vcf(
        "Allele|Consequence|SYMBOL|Gene|LoF|SIFT|CADD_PHRED|SpliceAI_pred",
        (10, "A", "T", ",".join(snv_consequences)),
        (20, "AC", "A,ACC", "CC|frameshift_variant|B|ENSG02|LC||3|,-|frameshift_variant|B|ENSG02|HC||4|"),
    )
    assert read_values(text, "10:A:T", "20:AC:A", "20:A:AC", file_name="vep.vcf") == {
        "spliceai_pred": [[0.91, None, None], [None] * 3],
        "lof": [[1, None, None], [None, 1, 0]],
        "-sift": [[-0.01, None, None], [None] * 3],
        "cadd_phred": [[25, 4, 3]] * 2,
    }


@pytest.mark.parametrize(("score_column", "score_prefix"), [("CADD_PHRED", ""), ("Extra", "IMPACT=LOW;CADD_PHRED=")])
def test_vep_table_matches_without_ref_or_anchor_base(score_column, score_prefix, read_values):
    rows = [("1:10", "T", 1), ("1:21-22", "-", 2), ("1:20-21", "GG", 3), ("chr1:31", "-", 4), ("1:10", "G", 5)]
    text = (
        "## assembly version GRCh38.p14\n"
        "## Extra column keys:\n"
        "## CADD_PHRED : a score\n"
        f"#Uploaded_variation  Location  Allele  Gene  Consequence  {score_column}\n"
    )
    for location, allele, score in rows:
        text += f"x  {location}  {allele}  -  intergenic_variant  {score_prefix}{score}\n"
    variant_names = ["10:A:T", "20:ACT:A", "20:A:AGG", "30:CA:C", "30:CAA:C"]
    assert read_values(text, *variant_names) == {"cadd_phred": [[1, 2, 3, 4, None]] * 2}
    with pytest.raises(InputError, match="is on GRCh38, not GRCh37"):
        read_values(text, *variant_names, build="GRCh37")


def test_spliceai_scores_by_allele_and_gene(read_values):
    layout = "ALLELE|SYMBOL|DS_AG|DS_AL|DS_DG|DS_DL|DP_AG|DP_AL|DP_DG|DP_DL"
    entries = "T|B|0.10|0.00|0.91|0.08|-28|-46|2|31,T|C|0.99|0|0|0|1|1|1|1,AT|B|.|.|.|.|.|.|.|."
    text = format_vep_vcf(layout, (10, "A", "AT,T", entries), key="SpliceAI")
    actual = read_values(text, "10:A:T", "10:A:AT", file_name="spliceai.vcf")
    assert set(actual) == {"spliceai_ds_ag", "spliceai_ds_al", "spliceai_ds_dg", "spliceai_ds_dl"}
    assert actual["spliceai_ds_ag"] == [[None, None], [0.1, None]]
    assert actual["spliceai_ds_dg"][1] == [0.91, None]


def test_vep_and_spliceai_fields_in_one_vcf(read_values):
    record = (10, "A", "T", "T|stop_gained|B|ENSG02|HC;SpliceAI=T|B|0.75")
    spliceai_header = '##INFO=<ID=SpliceAI,Number=.,Type=String,Description="Format: ALLELE|SYMBOL|DS_AG">\n'
    text = format_vep_vcf("Allele|Consequence|SYMBOL|Gene|LoF", record).replace("#CHROM", f"{spliceai_header}#CHROM")
    actual = read_values(text, "10:A:T", file_name="both.vcf")
    assert actual == {"spliceai_ds_ag": [[None], [0.75]], "lof": [[None], [1]]}


def test_symbols_against_gene_ids_require_gene_model(read_values):
    positions = range(1, 30)
    records = [(position, "A", "T", "T|A|0.5") for position in positions]
    text = format_vep_vcf("ALLELE|SYMBOL|DS_AG", *records, key="SpliceAI")
    variant_names = [f"{position}:A:T" for position in positions]
    genes_without_symbols = pd.DataFrame({"gene_id": ["ENSG01"], "symbol": ""})
    with pytest.raises(InputError, match="gene_model"):
        read_values(text, *variant_names, genes=genes_without_symbols)


def test_dbnsfp_transcript_lists_on_both_builds(read_values):
    text = (
        "#chr  pos(1-based)  ref  alt  hg19_chr  hg19_pos(1-based)  genename  Ensembl_geneid"
        "  SIFT_score  REVEL_score  CADD_phred\n"
        "1  10  A  T  1  510  A;A;B  ENSG01;ENSG01;ENSG02  0.2;.;0.7  0.6  21\n"
        "1  11  A  T  .  .  B  ENSG02  .  .  3\n"
    )
    expected = {"-sift_score": [[-0.2], [-0.7]], "revel_score": [[0.6], [0.6]], "cadd_phred": [[21], [21]]}
    assert read_values(text, "10:A:T") == expected
    assert read_values(text, "510:A:T", build="GRCh37") == expected


def test_wgsa_repeat_counts_flags_and_transcripts(read_values):
    text = (
        "CHROM  POS  REF  ALT  VEP_ensembl_Consequence  VEP_ensembl_Gene_ID  VEP_ensembl_Gene_Name  VEP_ensembl_LoF"
        "  Eigen_PC_raw  bStatistic  FANTOM5_CAGE_peak_robust  SpliceAI_DS_AG\n"
        "1  10  AC  A  a,b|c|d  ENSG01|ENSG02|ENSG01  A|B|A  .|LC|HC"
        "  .{1}-0.3{2}-2E-1{9}  900{1}7{3}  N{5}Y{1}  0.1;0.25\n"
    )
    assert read_values(text, "10:AC:A") == {
        "spliceai_ds_ag": [[0.25]] * 2,
        "vep_ensembl_lof": [[1], [0]],
        "-bstatistic": [[-7]] * 2,
        "eigen_pc_raw": [[-0.2]] * 2,
        "fantom5_cage_peak_robust": [[1]] * 2,
    }


def test_favor_quoted_csv_on_grch38(read_values):
    text = "variant_vcf,genehancer,cadd_phred,apc_conservation_v2\n"
    text += '1-10-A-T,"a=1,b=2",7.5,3\n1-20-AC-A,,2,\n1-30-A-T,,1,1\n'
    expected = {"cadd_phred": [[7.5, 2]] * 2, "apc_conservation_v2": [[3, None]] * 2}
    assert read_values(text, "10:A:T", "20:AC:A", file_name="chr1_1.csv") == expected
    with pytest.raises(InputError, match="is on GRCh38"):
        read_values(text, "10:A:T", build="GRCh37")


def test_indexed_file_is_read_only_near_variants(tmp_path):
    rows = [f"1\t{pos}\tA\t{alt}\t0.1\t{pos / 10 + (alt == 'T')}" for pos in range(1, 90_000, 9) for alt in "CT"]
    # This malformed row is far from all variants, so only a scan of the full file encounters it.
    rows[10_000] += "\textra field"
    text_path = tmp_path / "cadd.tsv"
    text_path.write_text("##CADD GRCh38-v1.7\n#Chrom\tPos\tRef\tAlt\tRawScore\tPHRED\n" + "\n".join(rows))
    path = Path(pysam.tabix_index(str(text_path), seq_col=0, start_col=1, end_col=1))
    variants = build_variants("10:A:T", "11:A:T", "81001:A:C")
    actual = join_values([path, Path(f"{path}.tbi")], variants)
    assert actual["phred"][0] == pytest.approx([2, None, 8100.1])
    with pytest.raises(InputError, match="has 7 fields"):
        join_values([path], variants)
    with pytest.raises(InputError, match="is on GRCh38, not GRCh37"):
        join_values([path], variants, build="GRCh37")


def test_track_values_apply_to_minor_ref_allele(tmp_path):
    variants = build_variants("10:A:T", "11:A:T", "20:A:T", "21:A:T", "9000:A:T").assign(flipped=True)
    peak_path = tmp_path / "open.narrowPeak"
    peak_path.write_text("chr1\t10\t20\tpeak\t900\n")
    bedgraph_path = tmp_path / "signal.bedGraph"
    bedgraph_path.write_text("track type=bedGraph\n1 10 20 0.5\n1 8999 9000 -2\n")
    bigwig_path = tmp_path / "phyloP.bw"
    with pyBigWig.open(str(bigwig_path), "w") as writer:
        writer.addHeader([("chr1", 10_000)])
        writer.addEntries(["chr1", "chr1"], [10, 8999], ends=[20, 9000], values=[0.5, -2.0])
    assert join_values([peak_path], variants)["open"][0] == [None, 1, 1, None, None]
    assert join_values([bedgraph_path], variants)["signal"][0] == [None, 0.5, 0.5, None, -2]
    assert join_values([bigwig_path], variants)["phylop"][0] == [None, 0.5, 0.5, None, -2]


def test_text_file_with_bigwig_suffix(read_values):
    with pytest.raises(InputError, match="not a bigWig"):
        read_values("no", "10:A:T", file_name="text.bw")
