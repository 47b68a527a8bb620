"""Tests of sample call rates, merged and split call sets, variant losses and the sex check."""

import numpy as np
import pandas as pd
import pytest

from raremap.analysis import AnalysisKey
from raremap.cohort.call_checks import validate_reference_calls
from raremap.cohort.qc_variants import POSITIONS_PER_WINDOW
from raremap.cohort.sex import FEMALE, MALE, UNKNOWN_SEX, determine_sexes
from raremap.cohort.variant_qc import (
    VariantFilters,
    build_variant_index,
    compute_variant_statistics,
    select_rare_variants,
)
from raremap.cohort.variants import compute_dosages
from raremap.diagnostics import Code, Diagnostics
from raremap.errors import InputError
from raremap.formats.archive import save_record
from raremap.formats.genotypes.reader import CallFilters
from raremap.formats.genotypes.store import read_calls
from raremap.formats.genotypes.vcf import VcfReader
from raremap.params import ExtractOptions
from raremap.steps.extract_genotypes import extract_genotypes
from raremap.variant_sets.gene_sets import GeneSets

SAMPLE_COUNT = 100
SAMPLE_IDS = [f"s{index:03}" for index in range(SAMPLE_COUNT)]
SEXES = np.arange(SAMPLE_COUNT) % 2
ALL_INTERVALS = [(chrom, 0, 10**8) for chrom in ("1", "2", "X")]
FILTERS = VariantFilters(max_maf=0.05, min_call_rate=0.9, min_hwe_p=0, min_missingness_p=0)


def create_calls(missing=(), carriers=(99,), default="0/0"):
    calls = np.full(SAMPLE_COUNT, default)
    calls[list(carriers)] = "0/1"
    calls[list(missing)] = "./."
    return calls


def format_record(chrom, pos, calls, alt="C", filters="PASS"):
    return "\t".join([chrom, str(pos), ".", "A", alt, ".", filters, ".", "GT", *calls])


def write_vcf(path, records, sample_ids=SAMPLE_IDS):
    header = "\t".join(["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *sample_ids])
    path.write_text("\n".join(["##fileformat=VCFv4.2", header, *records, ""]))
    return path


def extract_store(directory, records, intervals=ALL_INTERVALS, sample_ids=SAMPLE_IDS, excluded_ids=()):
    directory.mkdir(exist_ok=True)
    links = pd.DataFrame(intervals, columns=["chrom", "start", "end"]).assign(gene="G")
    extract_genotypes(
        ExtractOptions(genome="GRCh38"),
        genotypes=[write_vcf(directory / "calls.vcf", records, sample_ids)],
        sets=[save_record(GeneSets.from_rows("g", links, coding=False), directory / "sets")],
        part_index=0,
        part_count=1,
        collects_markers=False,
        excluded_sample_ids=list(excluded_ids),
        uses_family_ids=False,
        output_directory=directory,
    )
    return directory / "store"


def build_index(*stores, accepted=()):
    return build_variant_index(
        list(stores), "GRCh38", min_variant_call_rate=0.9, accepted=accepted, diagnostics=Diagnostics()
    )


def compute_statistics(store, sexes=SEXES):
    is_analysed = np.ones(SAMPLE_COUNT, bool)
    return compute_variant_statistics(
        build_index(store), [store], FILTERS, is_analysed=is_analysed, is_case=~is_analysed, is_male=sexes
    )


def read_dosages(store, sexes=SEXES):
    variants = compute_statistics(store, sexes)
    return compute_dosages(read_calls([store], variants), variants, np.arange(SAMPLE_COUNT), sexes).toarray()


def select_variants(store, **arguments):
    statistics = compute_statistics(store)
    return select_rare_variants(
        statistics,
        FILTERS,
        distinct_indices=np.arange(len(statistics)),
        conditioning_indices=np.zeros(0, int),
        key=AnalysisKey("y"),
        diagnostics=Diagnostics(),
        **arguments,
    )


def create_x_evidence(directory, male_format="{0}", step=10**6, frequency=0.3):
    alleles = (np.random.default_rng(0).random((80, SAMPLE_COUNT, 2)) < frequency).astype(int)
    formats = ["{0}/{1}", male_format]
    records = [
        format_record(
            "X", 10**7 + index * step, [formats[sex].format(*pair) for sex, pair in zip(SEXES, row, strict=True)]
        )
        for index, row in enumerate(alleles)
    ]
    return build_index(extract_store(directory, records)).sex_evidence


def resolve_sexes(labels, evidence, has_x_variants=True):
    diagnostics = Diagnostics()
    sexes = determine_sexes(
        labels,
        evidence,
        column_name="sex",
        has_x_variants=has_x_variants,
        is_included=np.ones(SAMPLE_COUNT, bool),
        diagnostics=diagnostics,
    )
    return sexes, [entry.code for entry in diagnostics.entries]


@pytest.fixture(scope="module")
def chromosome_evidence(tmp_path_factory):
    return create_x_evidence(tmp_path_factory.mktemp("chromosome"))


@pytest.fixture(scope="module")
def gene_evidence(tmp_path_factory):
    return create_x_evidence(tmp_path_factory.mktemp("gene"), step=10, frequency=0.01)


def test_call_rates_are_independent_of_sets_record_order_and_file_boundaries(tmp_path):
    rng = np.random.default_rng(0)
    missing_indices = rng.integers(SAMPLE_COUNT, size=POSITIONS_PER_WINDOW + 50)
    records = [format_record("1", pos, create_calls([index])) for pos, index in enumerate(missing_indices, 1)]
    missing_counts = np.bincount(missing_indices[:POSITIONS_PER_WINDOW], minlength=SAMPLE_COUNT)
    layouts = [
        [extract_store(tmp_path / "subset", records, [("1", 220, 230)])],
        [extract_store(tmp_path / "shuffled", rng.permutation(records))],
        [extract_store(tmp_path / "second", records[70:]), extract_store(tmp_path / "first", records[:90])],
    ]
    for stores in layouts:
        assert build_index(*stores).call_rates == pytest.approx(1 - missing_counts / POSITIONS_PER_WINDOW)


@pytest.mark.parametrize("bad_sample_count", [1, 15])
def test_call_rates_ignore_uncalled_variants_but_identify_bad_samples(tmp_path, bad_sample_count):
    missing_counts = [bad_sample_count] * 10 + [40] * 3 + [80] * 3 + [100] * 20
    records = [format_record("1", pos, create_calls(range(count))) for pos, count in enumerate(missing_counts, 1)]
    call_rates = build_index(extract_store(tmp_path, records)).call_rates
    assert call_rates.tolist() == (np.arange(SAMPLE_COUNT) >= bad_sample_count).tolist()


def test_extraction_omits_excluded_samples_in_any_column_order(tmp_path):
    order = np.random.default_rng(0).permutation(SAMPLE_COUNT + 2)
    calls = np.append(create_calls(carriers=[3, 50]), ["1/1", "./."])[order]
    sample_ids = np.array([*SAMPLE_IDS, "a", "z"])[order]
    store = extract_store(tmp_path, [format_record("1", 5, calls)], sample_ids=sample_ids, excluded_ids=["a", "z"])
    assert build_index(store).sample_ids.tolist() == SAMPLE_IDS
    assert np.flatnonzero(read_dosages(store)).tolist() == [3, 50]


def test_split_site_with_dots_equals_joined_site(tmp_path):
    alleles = np.random.default_rng(0).choice(4, (SAMPLE_COUNT, 2), p=[0.4, 0.2, 0.2, 0.2]).astype(str)
    alleles[:3] = "."
    alleles[3, 0] = "."
    alts = ["C", "G", "*"]
    joined_record = format_record("1", 5, map("/".join, alleles), ",".join(alts))
    split_records = [
        format_record("1", 5, map("/".join, np.select([alleles == "0", alleles == str(index)], ["0", "1"], ".")), alt)
        for index, alt in enumerate(alts, 1)
    ]
    expected = read_dosages(extract_store(tmp_path / "joined", [joined_record]))
    assert read_dosages(extract_store(tmp_path / "split", split_records)).tolist() == expected.tolist()


def test_repeated_record_does_not_fill_missing_calls(tmp_path):
    records = [format_record("1", 5, create_calls(range(50))), format_record("1", 5, ["1/1"] * SAMPLE_COUNT)]
    assert compute_statistics(extract_store(tmp_path, records))["call_rate"].tolist() == [0.5, 1]


def test_merged_call_set_is_rejected_but_leading_uncalled_records_are_not(tmp_path):
    merged_records = [format_record("1", pos, create_calls(default="./.")) for pos in range(1, 40)]
    uncalled_records = [format_record("1", pos, create_calls(range(SAMPLE_COUNT))) for pos in range(1, 40)]
    validate_reference_calls(VcfReader(write_vcf(tmp_path / "uncalled.vcf", uncalled_records), None, CallFilters()))
    with pytest.raises(InputError, match=r"merging single-sample VCFs.*joint call set"):
        validate_reference_calls(VcfReader(write_vcf(tmp_path / "merged.vcf", merged_records), None, CallFilters()))


def test_chromosome_that_fails_filter_is_rejected_unless_accepted(tmp_path):
    records = [format_record("1", pos, create_calls()) for pos in range(1, 60)]
    records += [format_record("2", pos, create_calls(), filters="LowQual") for pos in range(1, 30)]
    store = extract_store(tmp_path, records)
    with pytest.raises(InputError, match=r"29 of 88 .* fail FILTER.*chromosome '?2.*pass_only"):
        build_index(store)
    assert len(build_index(store, accepted=["variant_filters"]).variants) == 59


def test_low_call_rates_are_a_loss_but_common_and_monomorphic_variants_are_not(tmp_path):
    records = [format_record("1", pos, create_calls(carriers=range(pos % 2 * 50))) for pos in range(1, 60)]
    assert select_variants(extract_store(tmp_path / "common", records)).empty
    records += [format_record("2", pos, create_calls(range(30))) for pos in range(1, 30)]
    store = extract_store(tmp_path / "uncalled", records)
    with pytest.raises(InputError, match=r"min_variant_call_rate.*chromosome '?2"):
        select_variants(store)
    assert select_variants(store, accepted=["variant_filters"]).empty


@pytest.mark.parametrize("male_format", ["{0}", "{0}/{0}", "{0}/."])
def test_sex_is_inferred_from_each_male_notation(tmp_path, male_format):
    sexes, _ = resolve_sexes(None, create_x_evidence(tmp_path, male_format))
    assert sexes.tolist() == SEXES.tolist()


@pytest.mark.parametrize(
    "coding", [("2", "1"), ("1", "2"), ("0", "1"), ("1.0", "0.0"), ("F", "m"), ("Frau", "Mann"), ("M", "H"), ("W", "M")]
)
def test_sex_coding_is_resolved_from_rare_variants_of_one_gene(gene_evidence, coding):
    sexes, _ = resolve_sexes(np.array(coding)[SEXES], gene_evidence)
    assert sexes.tolist() == SEXES.tolist()


def test_sample_table_supplies_absent_column_and_missing_labels(gene_evidence):
    evidence = gene_evidence.assign(plink_sex=2 - SEXES)
    labels = np.array(["F", "M"])[SEXES]
    labels[:5] = ""
    assert resolve_sexes(None, evidence)[0].tolist() == SEXES.tolist()
    assert resolve_sexes(labels, evidence)[0].tolist() == SEXES.tolist()
    assert resolve_sexes(labels, evidence.assign(plink_sex=1))[0][:5].tolist() == [UNKNOWN_SEX] * 5


def test_unknown_sex_is_inferred_and_discordant_sex_becomes_unknown(chromosome_evidence):
    labels = np.array(["2", "1"])[SEXES]
    labels[:4] = ["0", "0", "1", "2"]
    sexes, codes = resolve_sexes(labels, chromosome_evidence)
    assert sexes[:4].tolist() == [FEMALE, MALE, UNKNOWN_SEX, UNKNOWN_SEX]
    assert {Code.SEX_DISCORDANT, Code.SEX_CHECKED} <= set(codes)


@pytest.mark.parametrize("labels", [["M", "M", "F", "F"] * 25, ["1"] * 100, ["M"] * 100])
def test_sex_unrelated_to_genotypes_is_rejected(chromosome_evidence, gene_evidence, labels):
    for evidence in (chromosome_evidence, gene_evidence):
        with pytest.raises(InputError, match="sex_column"):
            resolve_sexes(np.array(labels), evidence)


def test_ambiguous_coding_is_rejected_only_with_x_variants(gene_evidence):
    evidence = gene_evidence.assign(het_fraction=np.nan, block_count=0)
    assert resolve_sexes(SEXES.astype(str), evidence, has_x_variants=False) == (None, [])
    with pytest.raises(InputError, match="too few genotypes"):
        resolve_sexes(SEXES.astype(str), evidence)


def test_calls_of_unknown_sex_are_missing_only_on_x(tmp_path):
    calls = create_calls(carriers=[0, 2])
    store = extract_store(tmp_path, [format_record("1", 5, calls), format_record("X", 10**7, calls)])
    sexes = np.where(np.arange(SAMPLE_COUNT) < 2, UNKNOWN_SEX, SEXES)
    assert compute_statistics(store, sexes)[["mac", "call_rate"]].to_numpy().tolist() == [[2, 1], [1, 0.98]]
    assert read_dosages(store, sexes)[:4].T.ravel() == pytest.approx([1, 0, 1, 0, 2 / 147, 2 / 147, 1, 0])
