"""Irregular annotation inputs: missing-value codes, text columns, losses, and the variants of VEP's output."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from studies import format_vep_vcf

from raremap.analysis import AnalysisKey, GeneStatus
from raremap.annotations.gene_features import read_gene_features
from raremap.annotations.group import note_ignored_columns, validate_match_rates
from raremap.annotations.joining import AnnotationJoin
from raremap.annotations.score_codes import validate_score_codes
from raremap.annotations.spec import RECIPE_PATH, filter_spec, merge_specs, normalise_column_name, read_spec
from raremap.annotations.values import open_annotation_file, read_annotation_values, resolve_spec, validate_head_scores
from raremap.diagnostics import Diagnostics
from raremap.errors import InputError
from raremap.formats.annotations import reader as reader_module
from raremap.formats.annotations.matching import AlleleMatcher

VARIANT_COUNT = 200
SCORES = np.random.default_rng(0).random(VARIANT_COUNT).round(4)
VARIANTS = pd.DataFrame({"chrom": "1", "pos": np.arange(1, VARIANT_COUNT + 1), "ref": "A", "alt": "C"})


def replace_values(values, replacement, count=5):
    """Return `values` as a list whose last `count` items are `replacement`."""
    return [*values[:-count], *[replacement] * count]


def parse_variants(*names):
    variants = pd.DataFrame([name.split(":") for name in names], columns=["pos", "ref", "alt"])
    return variants.astype({"pos": int}).assign(chrom="1")


def write_scores(path, variants=VARIANTS, **columns):
    variants.assign(**columns).to_csv(path, sep="\t", index=False)
    return path


def read_scores(path, variants=VARIANTS, *, missing_values=(), spec_path=None):
    reader = open_annotation_file([path], "GRCh38", missing_values)
    spec = resolve_spec(reader, spec_path)
    return read_annotation_values(reader, spec, variants, is_default_spec=spec_path is None)


def check_head(path):
    reader = open_annotation_file([path], "GRCh38")
    validate_head_scores(reader, resolve_spec(reader, None))


def join_files(files, variants, genes, members, **options):
    return AnnotationJoin(
        files,
        merge_specs([file.spec for file in files]),
        genes=genes,
        variants=variants.assign(site=variants.index, flipped=False),
        members=sparse.csr_array(members),
        link_scores=np.zeros(np.sum(members)),
        **options,
    )


@pytest.mark.parametrize(("column", "code"), [("score", -999), ("score", -1), ("score", 99), ("sift", 9999)])
def test_score_code_is_refused_unless_declared(tmp_path, column, code):
    path = write_scores(tmp_path / "scores.tsv", **{column: replace_values(SCORES, code)})
    for read_file in (check_head, read_scores):
        with pytest.raises(InputError, match=f"'{column}' has {code} .*'missing_values'"):
            read_file(path)
    actual = read_scores(path, missing_values=(str(code),)).by_allele.iloc[:, 1].abs()
    np.testing.assert_allclose(actual, replace_values(SCORES, np.nan), rtol=1e-6)


def test_declared_codes_are_masked_in_lists_and_tracks(tmp_path):
    path = write_scores(tmp_path / "scores.tsv", VARIANTS[:3], score=["999;0.5", "unknown", "0.25"])
    actual = read_scores(path, missing_values=("999", "unknown")).by_allele["score"]
    np.testing.assert_array_equal(actual, [0.5, np.nan, 0.25])
    track_path = tmp_path / "signal.bedGraph"
    track_path.write_text("1\t0\t1\t-999\n1\t1\t2\t0.5\n")
    actual = read_scores(track_path, VARIANTS[:2], missing_values=("-999",)).by_allele["signal"]
    np.testing.assert_array_equal(actual, [np.nan, np.nan, 0.5, 0.5])


def test_declared_codes_do_not_apply_to_databases(tmp_path):
    path = write_scores(tmp_path / "cadd.tsv", VARIANTS[:2], RawScore=[0.1, 9.5], PHRED=[3, 99])
    assert read_scores(path, missing_values=("99",)).by_allele["phred"].tolist() == [3, 99]


@pytest.mark.parametrize(
    "values",
    [
        pytest.param(replace_values(SCORES * 50, 99), id="capped_phred"),
        pytest.param(replace_values((SCORES * 990).round(), 999, count=40), id="b_statistic"),
        pytest.param(replace_values(2 * SCORES - 1, -1, count=40), id="clipped_correlation"),
        pytest.param([0] * 500 + [0.5, 0.2, -1], id="sparse_signed"),
        pytest.param([0] * 500 + [-1] * 20, id="sparse_negative_flag"),
        pytest.param([0] * 500 + [1, 2, 3, 30, 88], id="heavy_tailed_counts"),
        pytest.param([-1, 0, 1] * 50, id="direction"),
    ],
)
def test_real_extreme_scores_are_accepted(tmp_path, values):
    assert validate_score_codes(tmp_path, "score", np.array(values, np.float32)) is None


def test_gene_feature_code_is_refused_unless_declared(tmp_path):
    path = tmp_path / "features.tsv"
    features = pd.DataFrame({"gene": "G" + VARIANTS["pos"].astype(str), "loeuf": replace_values(SCORES, -9)})
    features.to_csv(path, sep="\t", index=False)
    with pytest.raises(InputError, match="'loeuf' has -9 "):
        read_gene_features(path)
    assert read_gene_features(path, ("-9",))["loeuf"].isna().sum() == 5


def test_text_columns_are_ignored_with_note(tmp_path, monkeypatch):
    monkeypatch.setattr(reader_module, "_HEAD_ROW_COUNT", 100)
    path = write_scores(
        tmp_path / "scores.tsv",
        lof=["HC", "LC", "", "."] * 50,
        consequence="missense_variant&splice_region_variant",
        prediction=["N", "N", "N", "D"] * 50,
        late_text=replace_values([""] * VARIANT_COUNT, "Pathogenic"),
        late_score=replace_values([""] * VARIANT_COUNT, 0.5),
    )
    values = read_scores(path)
    assert set(values.spec) == {"lof", "late_score"}
    assert values.by_allele["late_score"].sum() == 2.5
    diagnostics = Diagnostics()
    note_ignored_columns([values], diagnostics)
    assert "scores.tsv: the text columns 'consequence', 'prediction', 'late_text'" in diagnostics.format_summary()


@pytest.mark.parametrize(
    "values",
    [
        pytest.param(replace_values(SCORES, "O.5", count=1), id="typo"),
        pytest.param(replace_values([0] * VARIANT_COUNT, "o", count=1), id="typo_in_constant"),
        pytest.param([*SCORES[:20], *["none"] * 180], id="undeclared_word"),
        pytest.param([f"{score:.0%}" for score in SCORES], id="percentages"),
        pytest.param([*[""] * 150, *SCORES[:49], "O.5"], id="typo_below_blank_head"),
    ],
)
def test_numeric_column_with_invalid_value_is_refused(tmp_path, monkeypatch, values):
    monkeypatch.setattr(reader_module, "_HEAD_ROW_COUNT", 100)
    with pytest.raises(InputError, match=r"column 'score'.* is not a number"):
        read_scores(write_scores(tmp_path / "scores.tsv", other=SCORES, score=values))


def test_spec_may_match_text_column_only_by_wildcard(tmp_path):
    path = write_scores(tmp_path / "scores.tsv", tool_score=SCORES, tool_class="benign")
    spec_path = tmp_path / "spec.yaml"
    spec_path.write_text("tool: [tool_*]\n")
    assert read_scores(path, spec_path=spec_path).spec["tool"].columns == ("tool_score",)
    spec_path.write_text("tool: [tool_score, tool_class]\n")
    with pytest.raises(InputError, match="'tool_class' holds text"):
        read_scores(path, spec_path=spec_path)


def test_spec_keeps_names_as_text_and_refuses_repeated_keys(tmp_path):
    path = tmp_path / "spec.yaml"
    path.write_text("010:\n  columns: [20002_1065, 1.10, no]\n  per_gene: true\n")
    annotation = read_spec(path)["010"]
    assert annotation.columns == ("20002_1065", "1.10", "no")
    assert annotation.per_gene is True
    path.write_text("a:\n  columns: [x]\n  columns: [y]\n")
    with pytest.raises(InputError, match="'columns' is on both lines 2 and 3"):
        read_spec(path)


@pytest.mark.parametrize(
    ("chrom", "status", "column", "has_complete_file", "accepted", "expected_error", "expected_note"),
    [
        ("2", GeneStatus.OK, "score", False, (), "have no row in 'partial.tsv'.*chromosome '2'", ""),
        ("2", GeneStatus.OK, "score", True, (), "without values of 'score'.*chromosome '2'", ""),
        ("X", GeneStatus.SEX_UNKNOWN, "score", False, (), "without values of 'score'.*chromosome 'X'", ""),
        ("2", GeneStatus.OK, "score", False, ("annotations",), None, "50 of 200 tested variants have no row"),
        ("2", GeneStatus.OK, "spliceai", False, (), None, ""),
    ],
)
def test_absent_chromosome_is_refused_unless_accepted_or_sparse(
    tmp_path, chrom, status, column, has_complete_file, accepted, expected_error, expected_note
):
    variants = VARIANTS.assign(chrom=replace_values(["1"] * VARIANT_COUNT, chrom, count=50))
    paths = [write_scores(tmp_path / "partial.tsv", variants[:150], **{column: SCORES[:150]})]
    if has_complete_file:
        paths.append(write_scores(tmp_path / "complete.tsv", variants, other=SCORES))
    files = [read_scores(path, variants) for path in paths]
    genes = pd.DataFrame({"gene_id": "", "symbol": ["A", "B"], "status": [GeneStatus.OK, status]})
    join = join_files(files, variants, genes, np.array([variants["chrom"] == "1", variants["chrom"] == chrom]))
    spec = merge_specs([file.spec for file in files])
    diagnostics = Diagnostics()
    with pytest.raises(InputError, match=expected_error) if expected_error else nullcontext():
        validate_match_rates(join, files, spec, variants, accepted=accepted, key=AnalysisKey(), diagnostics=diagnostics)
    summary = diagnostics.format_summary()
    assert expected_note in summary if expected_note else summary == ""


def test_spliceai_unknown_symbol_applies_only_to_gene_without_scores(tmp_path):
    path = tmp_path / "spliceai.vcf"
    entries = ["T|OLD|0.5", "T|OLD|0.25,T|NESTED|1", "T|KEPT|0.25,T|UNKNOWN|1", "T|NEIGHBOUR|1"]
    records = [(position, "A", "T", entry) for position, entry in enumerate(entries, 1)]
    path.write_text(format_vep_vcf("ALLELE|SYMBOL|DS_AG", *records, key="SpliceAI"))
    variants = parse_variants("1:A:T", "2:A:T", "3:A:T", "4:A:T")
    genes = pd.DataFrame({"gene_id": "", "symbol": ["RENAMED", "KEPT", "UNSCORED"]})
    members = np.array([[1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]], bool)
    files = [read_scores(path, variants)]
    join = join_files(files, variants, genes, members, known_symbols=[*genes["symbol"], "NEIGHBOUR"])
    np.testing.assert_array_equal(join.get_column("spliceai_ds_ag@gene").values, [0.5, 0.25, 0.25, np.nan])
    assert join.reassigned_count == 2
    join = join_files(files, variants, genes, members)
    np.testing.assert_array_equal(join.get_column("spliceai_ds_ag@gene").values, [np.nan, np.nan, 0.25, np.nan])


def test_unsplit_vep_alleles_match_through_longest_ref():
    variants = parse_variants("100:CAA:C", "100:CA:C", "100:C:CA", "200:CA:C", "200:C:T", "300:C:T")
    rows = parse_variants("101:NN:-", "101:NN:A", "101:NN:AAA", "200:NN:C", "200:NN:TA", "200:NN:TG", "300:NN:TA")
    assert AlleleMatcher(variants).find_allele_indices(rows).tolist() == [0, 2, 4, 6, 8, -1, -1]


@pytest.mark.parametrize(("column", "value"), [("Uploaded_variation", "1_101_AA/-/A"), ("REF_ALLELE", "AA")])
def test_unsplit_vep_allele_matches_through_stated_ref(tmp_path, column, value):
    path = tmp_path / "vep.tsv"
    path.write_text(f"#Allele\tLocation\t{column}\tCADD_PHRED\nA\t1:101-102\t{value}\t7\n")
    assert read_scores(path, parse_variants("100:CA:C")).by_allele["cadd_phred"].tolist() == [7]


def test_vep_fields_in_any_order(tmp_path):
    path = tmp_path / "vep.vcf"
    variants = parse_variants("10:A:T", "10:A:G")
    path.write_text(format_vep_vcf("CADD_PHRED|Gene|Allele", (10, "A", "T,G", "2|ENSG01|G,1|ENSG01|T")))
    assert read_scores(path, variants).by_allele.set_index("allele")["cadd_phred"].to_dict() == {0: 1, 2: 2}
    path.write_text(format_vep_vcf("CADD_PHRED|Gene", (10, "A", "T,G", "2|ENSG01,1|ENSG01")))
    with pytest.raises(InputError, match="has no field Allele"):
        read_scores(path, variants)


@pytest.mark.parametrize(
    ("annotation", "columns"),
    [
        ("rarity", ["gnomAD4.1_joint_POPMAX_AF"]),
        ("deleteriousness", ["Eigen-raw_coding", "Eigen-PC-raw_coding", "fathmm-XF_coding_score"]),
        ("conservation", ["priPhyloP", "mamPhyloP", "priPhCons", "mamPhCons", "GerpRS"]),
    ],
)
def test_recipe_uses_dbnsfp_and_cadd_columns(annotation, columns):
    names = sorted(map(normalise_column_name, columns))
    assert filter_spec(read_spec(RECIPE_PATH), names)[annotation].columns == tuple(names)
