"""Irregular samplesheets and group files, and the losses of a group's joins."""

import numpy as np
import pandas as pd
import pytest
from studies import format_vep_vcf

from raremap.analysis import AnalysisKey
from raremap.diagnostics import Code, Diagnostics
from raremap.errors import InputError
from raremap.formats.genome import format_variant_names
from raremap.params import SetOptions
from raremap.variant_sets.genes import assign_gene_statuses, build_membership
from raremap.variant_sets.groups import read_group, validate_group
from raremap.variant_sets.match_losses import check_set_matches
from raremap.variant_sets.samplesheet import read_samplesheet

BED = "chr1\t0\t9\tA\n"
SAIGE = "A var 1:1:A:C 1:2:A:C\nA anno lof missense\n"
SET_LIST = "A 1 1 rs1,rs2\n"
SCORED_LINKS = "chr\tstart\tend\tgene\t{}\nchr1\t0\t9\tA\t0.5\nchr1\t10\t19\tB\t0.001\n"
CHAIN = "chain 9 chr1 249250621 + 0 1000 chr1 248956422 + 0 1000 1\n1000\n"


@pytest.fixture
def diagnostics():
    return Diagnostics()


@pytest.fixture
def write_group(tmp_path):
    """Return a function that writes files and a samplesheet, and returns the group with its paths and file counts."""
    directory = tmp_path / "study[1]"
    directory.mkdir()

    def write_group(contents, *rows, **settings):
        contents = {"main": contents} if isinstance(contents, str) else contents
        for name, content in contents.items():
            (directory / name).write_text(content)
        defaults = {"group": "g", "file": "main", "genome": "GRCh38"} | settings
        pd.DataFrame([defaults | row for row in rows or [{}]]).to_csv(directory / "groups.csv", index=False)
        [group] = read_samplesheet(directory / "groups.csv", "GRCh38", has_chain=True)
        return group, group.resolve_paths(directory), group.count_files(directory)

    return write_group


@pytest.fixture
def read_sets(write_group, tmp_path, diagnostics):
    def read_sets(*arguments, accept_losses=(), **settings):
        group, paths, file_counts = write_group(*arguments, **settings)
        chain = tmp_path / "chain"
        chain.write_text(CHAIN)
        options = SetOptions(genome="GRCh38", accept_losses=accept_losses)
        return read_group(
            group, paths, options, file_counts=file_counts, chain=chain, gene_model=None, diagnostics=diagnostics
        )

    return read_sets


def build_variants(*names):
    """Return rare variants from names of the form `chrom pos ref alt id [flipped]`."""
    rows = [[*name.split(), ""][:6] for name in names]
    variants = pd.DataFrame(rows, columns=["chrom", "pos", "ref", "alt", "id", "flipped"]).astype({"pos": int})
    return variants.assign(flipped=variants["flipped"] != "")


def find_members(sets, *names):
    variants = build_variants(*names)
    return sorted(format_variant_names(variants)[sets.find_gene_variant_pairs(variants)["variant"]])


def check_matches(sets, variants, diagnostics, accepted=()):
    genes, members, _ = build_membership(sets, variants)
    genes = assign_gene_statuses(genes, members, np.ones(len(variants)), sex_known=True)
    check_set_matches(
        sets,
        genes,
        variants,
        genotyped_chromosomes=variants["chrom"].unique(),
        accepted=accepted,
        key=AnalysisKey("y", "g"),
        diagnostics=diagnostics,
    )
    return genes


def get_values(diagnostics, code):
    return [entry.values for entry in diagnostics.entries if entry.code == code]


def format_bed(chroms, gene_count=25):
    return "".join(
        f"chr{chrom}\t{10 * index}\t{10 * index + 5}\tG{chrom}_{index}\n"
        for chrom in chroms
        for index in range(gene_count)
    )


@pytest.mark.parametrize(
    ("contents", "settings", "message"),
    [
        (BED, {"threshold": 0.5}, "'threshold' is not a samplesheet column"),
        (BED, {"min_score": 0.5}, "no score column"),
        (SCORED_LINKS.format("weight"), {"min_score": 0.5}, "no score column"),
        (SAIGE, {"min_score": 0.5}, "no link scores.*'min_score'"),
        (BED, {"select": "liver"}, "no column 'CellType'.*'select'"),
        (SET_LIST, {"select": "LoF"}, "no categories.*'select'"),
        ("A rs1\n", {"select": "LoF"}, "no categories.*'select'"),
        (SAIGE, {"regenie_anno": "main"}, "not a regenie set list"),
        (SET_LIST, {"regenie_anno": "absent"}, "no such file"),
        (BED, {"file": "absent*.bed"}, "Check the pattern 'absent"),
        ({"a1": BED, "a2": SAIGE}, {"file": "a?"}, "same format"),
        ({"a1": SCORED_LINKS.format("Score"), "a2": SCORED_LINKS.format("ABC.Score")}, {"file": "a?"}, "same score"),
        ("##gff-version 3\nchr1\tX\tCDS\t1\t9\t.\t+\t0\tID=a;gene_id=b\n", {}, "GFF3.*GTF.*SetID"),
        ("gene\tlength\tclass\nA\tlong\tx\n", {}, "BEDPE.*SetID"),
        ("A\nB\n", {}, "BEDPE.*SetID"),
        ("rs1 A\nrs2 A\n", {}, "first column holds variants.*SetID"),
    ],
)
def test_validation_refuses_unusable_settings_and_layouts(contents, settings, message, write_group):
    def validate():
        group, paths, file_counts = write_group(contents, **settings)
        validate_group(group, paths, "GRCh38", file_counts=file_counts)

    with pytest.raises(InputError, match=message):
        validate()


def test_min_link_score_requires_scores_unless_group_overrides_it(write_group):
    group, paths, _ = write_group(BED)
    with pytest.raises(InputError, match="no score column"):
        validate_group(group, paths, "GRCh38", min_link_score=0.1)
    group, paths, _ = write_group(BED, min_score=0)
    assert validate_group(group, paths, "GRCh38", min_link_score=0.1) == "bed"


@pytest.mark.parametrize("change", [{"select": "lof"}, {"genome": "hg19"}, {"coding": "no"}, {"regenie_anno": "x"}])
def test_rows_of_one_group_must_agree(change, write_group):
    with pytest.raises(InputError, match=f"differ in the column '{next(iter(change))}'"):
        write_group(SAIGE, {}, change)


@pytest.mark.parametrize("patterns", [["part2", "part1"], ["part*"], ["part{1,2}"]])
def test_threshold_is_inferred_from_all_files(patterns, read_sets):
    header = "chr\tstart\tend\tgene\tABC_Score\n"
    contents = {
        "part1": f"{header}chr1\t0\t9\tA\t0.015\nchr1\t0\t9\tB\t0.5\n",
        "part2": f"{header}chr2\t0\t9\tC\t0.001\nchr2\t0\t9\tD\t0.5\n",
    }
    sets = read_sets(contents, *({"file": pattern} for pattern in patterns))
    assert sets.links["gene"].tolist() == ["B", "D"]


def test_regenie_files_are_pooled_by_role(read_sets):
    contents = {
        "set1": "A 1 1 rs1;rs9,rs2\n",
        "set2": "B\t2  1 rs3,rs4\n",
        "anno1": "rs1;rs9\tA LoF\r\n\r\nrs2  A\tmissense\r\n",
        "anno2": "rs3 B LoF\nrs4 B LoF\n",
        "masks": "M1 LoF\n",
    }
    sets = read_sets(contents, file="set*", regenie_anno="anno*", regenie_masks="masks", select="M1")
    assert sets.listed["id"].tolist() == ["rs1;rs9", "rs3", "rs4"]


def test_annotation_file_that_lacks_a_chromosome(read_sets):
    ids = ",".join(f"rs{index}" for index in range(10, 40))
    contents = {"main": f"{SET_LIST}B 2 1 {ids}\n", "anno": "rs1 A LoF\n"}
    with pytest.raises(InputError, match=r"chromosome '2'.*'regenie_anno'"):
        read_sets(contents, regenie_anno="anno", select="LoF")


def test_only_selected_mask_must_have_known_categories(read_sets):
    contents = {"main": SET_LIST, "anno": "rs1 A LoF\nrs2 A missense\n", "masks": "M1 LoF,NULL\nM2 LoF,misense\n"}
    settings = {"regenie_anno": "anno", "regenie_masks": "masks"}
    assert read_sets(contents, select="M1", **settings).listed["id"].tolist() == ["rs1"]
    with pytest.raises(InputError, match=r"'misense'.*Did you mean 'missense'"):
        read_sets(contents, select="M2", **settings)


def test_mask_with_every_category_may_have_unknown_ones(read_sets):
    contents = {"main": SET_LIST, "anno": "rs1 A LoF\nrs2 A missense\n", "masks": "g LoF,missense,splice\n"}
    assert len(read_sets(contents, regenie_anno="anno", regenie_masks="masks").listed) == 2


@pytest.mark.parametrize(
    "content",
    ["A rs1\nA\t2:7:A:G\n", "SetID SNP_ID\nA rs1\nA 2:7:A:G\n", "A var rs1 chr2:7:A:G 2:8:A:*\n", "A rs1 2:7_A/G\n"],
)
def test_ids_without_chromosome_match_anywhere(content, read_sets):
    sets = read_sets(content)
    assert find_members(sets, "2 5 A C rs1", "2 7 A G .", "2 8 A G rs2") == ["2:5:A:C", "2:7:A:G"]


@pytest.mark.parametrize(("ref", "alt"), [("C", "T"), ("CA", "C")])
def test_lof_id_matches_swapped_alleles(ref, alt, read_sets):
    name = f"1:5:{ref}:{alt}"
    sets = read_sets({"main": f"A 1 1 {name}\n", "anno": f"{name} A LoF\n"}, regenie_anno="anno", select="LoF")
    assert find_members(sets, f"1 5 {alt} {ref} {name} flipped") == [f"1:5:{alt}:{ref}"]
    assert find_members(sets, f"1 5 {alt} {ref} {name}") == []


def test_lof_rsids_on_swapped_genotypes(read_sets, diagnostics):
    ids = [f"rs{index}" for index in range(1, 31)]
    sets = read_sets(f"A var {' '.join(ids)}\nA anno {'lof ' * 30}\n", select="lof")
    variants = build_variants(*(f"1 {name[2:]} A C {name} flipped" for name in ids))
    with pytest.raises(InputError, match="REF and ALT are probably swapped"):
        check_matches(sets, variants, diagnostics)


def test_id_of_several_variants(read_sets):
    one_site = ["1 5 A C rs1", "1 5 A G rs1"]
    assert len(find_members(read_sets(SET_LIST), *one_site)) == 2
    with pytest.raises(InputError, match="'rs1' names several variants"):
        find_members(read_sets(SET_LIST), "1 5 A C rs1", "1 900 A C rs1")
    with pytest.raises(InputError, match="'rs1' names several variants"):
        find_members(read_sets("A var rs1\nA anno missense\n", select="missense"), *one_site)


def test_id_with_alleles_names_one_allele_of_its_record(read_sets):
    sets = read_sets("A 1 1 1:5:A:C\n")
    assert find_members(sets, "1 5 A C 1:5:A:C", "1 5 A G 1:5:A:C") == ["1:5:A:C"]
    assert find_members(sets, "1 5 A G 1:5:A:C") == []


def test_links_without_gene_are_dropped_and_counted(read_sets, diagnostics):
    names = [("A", ""), ("NA", "ENSG07"), ("NA", "NA"), (".", ""), ("", ""), ("-", "")]
    lines = [f"chr1\t0\t9\t{gene}\t{gene_id}\n" for gene, gene_id in names]
    sets = read_sets("chr\tstart\tend\tgene\tgene_id\n" + "".join(lines))
    assert sets.links["gene"].tolist() == ["A", "ENSG07"]
    assert diagnostics.build_funnel_table().set_index("item")["count"]["links left out: no gene"] == 4


@pytest.mark.parametrize(("prefix", "message"), [("", "all links have no gene"), (BED, "30 of 31 links have no gene")])
def test_most_links_without_gene(prefix, message, read_sets):
    with pytest.raises(InputError, match=message):
        read_sets(prefix + "chr1\t0\t9\t.\n" * 30)


def test_unverified_build_is_noted_for_links_only(read_sets, diagnostics):
    read_sets(SAIGE)
    assert get_values(diagnostics, Code.LINK_BUILD_UNVERIFIED) == []
    read_sets(BED)
    assert get_values(diagnostics, Code.LINK_BUILD_UNVERIFIED) == [{"build": "GRCh38"}]


def test_liftover_that_loses_a_chromosome(read_sets):
    assert len(read_sets(format_bed([1, "Y"]), genome="GRCh37").links) == 25
    with pytest.raises(InputError, match=r"chromosome '2'.*add 'links'"):
        read_sets(format_bed([1, 2]), genome="GRCh37")
    assert len(read_sets(format_bed([1, 2]), genome="GRCh37", accept_losses="links").links) == 25


def test_genome_wide_group_with_one_genotyped_chromosome(read_sets, diagnostics):
    variants = build_variants("2 1 A C .", "2 12 A C .")
    check_matches(read_sets(format_bed([1, 2, 3])), variants, diagnostics)
    [values] = get_values(diagnostics, Code.LOSS_REPORTED)
    assert (values["lost_count"], values["total_count"]) == (50, 75)


def test_genome_wide_rsids_with_one_genotyped_chromosome(read_sets, diagnostics):
    sets = read_sets("".join(f"G{index // 2} rs{index}\n" for index in range(100)))
    genes = check_matches(sets, build_variants("2 1 A C rs0", "2 2 A C rs1"), diagnostics)
    assert genes.set_index("gene").loc["G0", ["chrom", "n_variants"]].tolist() == ["2", 2]
    assert (genes["status"] == "no_variants").sum() == 49
    with pytest.raises(InputError, match="100 of 100 listed variants"):
        check_matches(sets, build_variants("2 1 A C ."), diagnostics)


def test_group_without_variants_on_genotyped_chromosome(read_sets, diagnostics):
    sets = read_sets(format_bed([1, 2]))
    variants = build_variants(*(f"1 {10 * index + 1} A C ." for index in range(25)), "2 7 A C .", "2 900 A C .")
    with pytest.raises(InputError, match=r"chromosome '2'.*add 'set_matches'"):
        check_matches(sets, variants, diagnostics)
    check_matches(sets, variants, diagnostics, accepted=["set_matches"])
    assert get_values(diagnostics, Code.LOSS_REPORTED)[0]["lost_count"] == 24


def test_vep_merged_output_has_each_gene_once(read_sets):
    vcf = format_vep_vcf(
        "Allele|Consequence|SYMBOL|Gene",
        (10, "A", "T", "T|stop_gained|A|ENSG01,T|missense_variant|A|672"),
        (20, "A", "T", "T|stop_gained|A|672"),
        (30, "A", "T", "T|stop_gained|B|ENSG02,T|stop_gained|B|7"),
        (40, "A", "T", "T|stop_gained|B|ENSG03"),
    )
    listed = read_sets(vcf, select="coding").listed
    assert listed[["gene", "pos"]].to_numpy().tolist() == [["A", 10], ["A", 20], ["B(ENSG02)", 30], ["B(ENSG03)", 40]]
