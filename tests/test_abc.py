"""ABC links, compared with ABC's output, a case calculated by hand, and simulated enhancers."""

import gzip
import shutil

import numpy as np
import pandas as pd
import pytest
from predictors import write_abc_inputs, write_bam
from studies import ORACLE, ROOT, read_oracle_table, run_nextflow, run_study, write_params_file, write_table

from raremap.commands.predict import publish_abc_links
from raremap.errors import InputError
from raremap.params import parse_options
from raremap.prediction.elements import read_genes
from raremap.prediction.options import AbcParams

ABC_DIRECTORY = ROOT / "tests" / "data" / "abc"
ONE_ENHANCER = pd.DataFrame({"chrom": ["1"], "start": 1_000_000, "end": 1_000_500, "gene": "A"})
requires_macs = pytest.mark.skipif(not shutil.which("macs3"), reason="macs3 is not on PATH")
PEAK_SOURCES = [pytest.param(False, id="peaks_file"), pytest.param(True, id="macs3", marks=requires_macs)]


def run_abc(directory, **values):
    params = parse_options(AbcParams, {"genome": "hg38", "outdir": directory / "abc"} | values)
    return pd.read_csv(publish_abc_links(params), sep="\t")


@pytest.fixture
def one_gene_params(tmp_path):
    """Return a gene with its TSS at 1,002,000, in bin 200, and elements at offsets of -20 kb, 0 and 100 kb."""
    genes_path = tmp_path / "genes.bed"
    genes_path.write_text("chr2\t990000\t1002000\tG\t0\t-\n")
    midpoints = np.array([982_000, 1_002_000, 1_102_000])
    elements = pd.DataFrame(
        {"chr": "chr2", "start": midpoints - 250, "end": midpoints + 250, "activity_base": [3, 5, 8]}
    )
    return {"genes": genes_path, "elements": write_table(elements, tmp_path / "elements.txt")}


@pytest.fixture
def two_gene_params(tmp_path):
    enhancers = pd.DataFrame({"chrom": ["1", "2"], "start": 1_000_000, "end": 1_000_500, "gene": ["A", "B"]})
    params = write_abc_inputs(tmp_path, enhancers)
    return params | {"peaks": tmp_path / "atac.narrowPeak", "h3k27ac": None, "threshold": 0}


def test_scores_match_abc_output_from_its_lists(tmp_path):
    genes_path = ABC_DIRECTORY / "GeneList.txt.gz"
    elements_path = ABC_DIRECTORY / "EnhancerList.txt.gz"
    actual = run_abc(tmp_path, genes=genes_path, elements=elements_path, threshold=0.013)
    actual = actual.sort_values(["TargetGene", "start"], ignore_index=True)
    expected = pd.read_csv(ABC_DIRECTORY / "expected.tsv.gz", sep="\t")
    expected = expected.sort_values(["TargetGene", "start"], ignore_index=True)
    assert (~expected["isSelfPromoter"]).sum() == 3205
    pd.testing.assert_frame_equal(actual[expected.columns], expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("is_directory", [True, False])
def test_hic_contacts_match_manual_calculation(is_directory, one_gene_params, tmp_path):
    rows = ["980000\t1000000\t0.004", "1000000\t1000000\t0.06", "1000000\t1100000\t0.02", "980000\t1100000\t0.9"]
    hic_path = tmp_path / "hic"
    if is_directory:
        (hic_path / "chr2").mkdir(parents=True)
        (hic_path / "chr2" / "chr2.bed.gz").write_bytes(gzip.compress("\n".join(rows).encode()))
    else:
        hic_path.write_text("#chr\tx1\tx2\thic_contact\n" + "".join(f"chr2\t{row}\n" for row in rows))
    actual = run_abc(tmp_path, **one_gene_params, hic=hic_path)
    # At 20 kb, 5 kb and 100 kb the power law is 0.015234, 0.063009 and 0.0029304, and the reference is 0.036958,
    # 0.12343 and 0.0091123. Contact is Hi-C x reference / power law + power law.
    assert actual["contact"].tolist() == pytest.approx([0.024938, 0.180545, 0.065122], rel=1e-3)
    assert actual["ABC.Score"].tolist() == pytest.approx([0.074814 / 1.49852, 1, 0.520976 / 1.49852], rel=1e-3)


def test_contacts_use_power_law_without_promoter_coverage(one_gene_params, tmp_path):
    (tmp_path / "hic").write_text("2\t1000000\t1000000\t0.009\n2\t1000000\t1100000\t0.5\n")
    actual = run_abc(tmp_path, **one_gene_params, hic=tmp_path / "hic")
    assert actual["contact"].tolist() == pytest.approx([0.052192, 0.186439, 0.0120427], rel=1e-3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2\t1000\t2000\t0.1", "start of a bin"),
        ("3\t0\t5000\t0.1", "no contact on"),
        ("2\t0\t5000\t12", "not between 0 and 1"),
    ],
)
def test_invalid_hic_is_rejected_without_outputs(text, message, one_gene_params, tmp_path):
    (tmp_path / "hic").write_text(text)
    with pytest.raises(InputError, match=message):
        run_abc(tmp_path, **one_gene_params, hic=tmp_path / "hic")
    assert [path.name for path in (tmp_path / "abc").iterdir()] == [".raremap"]


@pytest.mark.parametrize("calls_peaks", PEAK_SOURCES)
def test_links_of_simulated_enhancers_identify_causal_gene(calls_peaks, tmp_path):
    enhancers = read_oracle_table("links.tsv").drop_duplicates("TargetGene").rename(columns={"TargetGene": "gene"})
    enhancers["chrom"] = enhancers["chr"].astype(str).str.removeprefix("chr")
    params = write_abc_inputs(tmp_path, enhancers) | {"peaks": None if calls_peaks else tmp_path / "atac.narrowPeak"}
    links = run_abc(tmp_path, **params).query("not isSelfPromoter").sort_values("TargetGene")
    assert links["TargetGene"].tolist() == enhancers["gene"].tolist()
    actual_midpoints = (links["start"] + links["end"]).to_numpy() / 2
    expected_midpoints = (enhancers["start"] + enhancers["end"]).to_numpy() / 2
    assert np.abs(actual_midpoints - expected_midpoints).max() < 60

    (tmp_path / "groups.csv").write_text("group,file,genome\npredicted,abc/abc_links.tsv,GRCh38\n")
    study = ORACLE | {"input": tmp_path / "groups.csv", "trait": "status", "keep_unexpressed": True}
    top_gene = run_study(study, tmp_path / "out")["genes"].iloc[0]
    assert top_gene["gene"] == "GENE00001"
    assert top_gene["significant"]


@requires_macs
def test_called_peaks_are_published_when_scoring_fails(tmp_path):
    (tmp_path / "hic").write_text("3\t0\t5000\t0.1")
    with pytest.raises(InputError, match="no contact on"):
        run_abc(tmp_path, **write_abc_inputs(tmp_path, ONE_ENHANCER), hic=tmp_path / "hic")
    assert (tmp_path / "abc" / "abc_peaks.narrowPeak").read_text().startswith("chr1\t")
    assert not (tmp_path / "abc" / "abc_links.tsv").exists()


def test_elements_exclude_weak_and_blocklisted_peaks(two_gene_params, tmp_path, capsys):
    assert len(run_abc(tmp_path, **two_gene_params)) == 6
    assert capsys.readouterr().out == "6 links join 6 elements to 2 genes.\n"
    (tmp_path / "blocklist.bed").write_text("chr2\t1000400\t1000600\n")
    actual = run_abc(tmp_path, **two_gene_params, strongest_peaks=4, blocklist=tmp_path / "blocklist.bed")
    assert actual[["TargetGene", "start"]].to_numpy().tolist() == [["A", 1_000_000], ["A", 1_020_000], ["B", 1_020_000]]


def test_bam_on_other_build_is_rejected(two_gene_params, tmp_path):
    sites = pd.DataFrame({"chrom": ["1", "2"], "pos": 1_000_000, "read_count": 5})
    bam_path = write_bam(tmp_path / "grch37.bam", sites, np.random.default_rng(0), "GRCh37")
    with pytest.raises(InputError, match="on GRCh37"):
        run_abc(tmp_path, **two_gene_params | {"atac": bam_path})


@pytest.mark.parametrize(("atac", "message"), [(None, "set either"), ("missing.bam", "as a BAM")])
def test_missing_atac_is_rejected(atac, message, two_gene_params, tmp_path):
    with pytest.raises(InputError, match=message):
        run_abc(tmp_path, **two_gene_params | {"atac": atac})


@pytest.mark.parametrize("calls_peaks", PEAK_SOURCES)
def test_nextflow_links_equal_local_links(calls_peaks, tmp_path):
    input_directory = tmp_path / "my data"
    input_directory.mkdir()
    params = write_abc_inputs(input_directory, ONE_ENHANCER)
    # The glob also matches the index.
    params["atac"] += "*"
    if not calls_peaks:
        params["peaks"] = str(input_directory / "atac.narrowPeak")
    output, task_counts = run_nextflow(tmp_path, *write_params_file(tmp_path, params), pipeline=ROOT / "abc.nf")
    assert task_counts["CALL_PEAKS"] == int(calls_peaks)
    assert (tmp_path / "out" / "abc_peaks.narrowPeak").exists() == calls_peaks
    assert "2 links join 2 elements to 1 genes." in output
    actual = pd.read_csv(tmp_path / "out" / "abc_links.tsv", sep="\t")
    pd.testing.assert_frame_equal(actual, run_abc(tmp_path, **params), check_exact=True)


def test_gtf_gives_canonical_tss_of_coding_genes(tmp_path):
    features = [
        ("gene", 101, 900, "-", "A", "protein_coding", ""),
        ("transcript", 101, 700, "-", "A", "protein_coding", 'tag "Ensembl_canonical";'),
        ("gene", 2001, 2900, "+", "B", "protein_coding", ""),
        ("gene", 5001, 5900, "+", "C", "snRNA", ""),
    ]
    template = 'chr1\t.\t{0}\t{1}\t{2}\t.\t{3}\t.\tgene_id "{4}"; gene_type "{5}"; gene_name "{4}"; {6}\n'
    (tmp_path / "genes.gtf").write_text("".join(template.format(*feature) for feature in features))
    actual = read_genes(tmp_path / "genes.gtf", "GRCh38")
    assert actual[["gene", "tss"]].to_numpy().tolist() == [["A", 700], ["B", 2000]]
