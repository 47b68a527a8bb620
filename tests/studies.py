"""Small studies for tests, and functions that run them."""

import gzip
import json
import re
import subprocess
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pysam
import pysam.bcftools
from hypothesis import strategies as st

from raremap.commands.run import run_workflow
from raremap.formats.genome import CONTIG_LENGTHS
from raremap.params import Params, parse_options

seeds = st.integers(0, 2**32 - 1)
ROOT = Path(__file__).parent.parent
ORACLE_DIRECTORY = ROOT / "tests" / "data" / "oracle"
ORACLE = {
    "genotypes": str(ORACLE_DIRECTORY / "genotypes.vcf.gz"),
    "genome": "GRCh38",
    "phenotypes": str(ORACLE_DIRECTORY / "phenotypes.tsv"),
    "trait": "status,level",
    "covariates": "cov0,cov1,cov2",
    "input": str(ORACLE_DIRECTORY / "groups.csv"),
    "annotations": str(ORACLE_DIRECTORY / "annotations.tsv"),
}
_LIFTOVER_OFFSET = 700


@dataclass
class RunOutputs:
    """An output directory, read with pandas alone, so that tests do not depend on raremap's own reader."""

    directory: Path

    def __getitem__(self, name):
        return pd.read_csv(self.directory / f"{name}.tsv", sep="\t", dtype={"IID": str, "gene": str, "chrom": str})

    def read_text(self, name="genes.tsv"):
        return (self.directory / name).read_text()

    def sum_funnel_counts(self, item):
        return self["qc/funnel"].query("item == @item")["count"].sum()


def run_study(values, output_directory, **changes):
    run_workflow(parse_options(Params, values | {"outdir": output_directory, "html_report": False} | changes))
    return RunOutputs(Path(output_directory))


def run_nextflow(directory, *arguments, pipeline=ROOT, outdir="out", succeeds=True):
    """Return Nextflow's output, and the count of tasks of each process that were submitted and not resumed."""
    command = ["nextflow", "run", str(pipeline), "-ansi-log", "false", "--outdir", outdir, *arguments]
    completed = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False, timeout=900)
    output = completed.stdout + completed.stderr
    assert (completed.returncode == 0) == succeeds, output
    return output, Counter(re.findall(r"Submitted process > (?:\w+:)*(\w+)", completed.stdout))


def write_params_file(directory, values):
    """Return the Nextflow arguments that name the file."""
    (directory / "params.json").write_text(json.dumps(values | {"html_report": False}))
    return "-params-file", "params.json"


def read_oracle_table(name):
    return pd.read_csv(ORACLE_DIRECTORY / name, sep="\t", dtype={"chrom": str})


def write_table(table, path):
    table.to_csv(path, sep="\t", index=False, na_rep="NA")
    return str(path)


def write_vcf(path, samples, records, layout="GT"):
    """Write records of (chrom, pos, ref, alt, calls), each optionally followed by its FILTER."""
    lines = ["##fileformat=VCFv4.2"]
    lines += [f"##contig=<ID={name}>" for name in dict.fromkeys(record[0] for record in records)]
    lines += ['##FILTER=<ID=LowQual,Description="">', '##FORMAT=<ID=GT,Number=1,Type=String,Description="">']
    lines += [f'##FORMAT=<ID={name},Number=1,Type=Integer,Description="">' for name in layout.split(":")[1:]]
    lines.append("\t".join(["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *samples]))
    for chrom, pos, ref, alt, calls, *filters in records:
        lines.append("\t".join([chrom, str(pos), ".", ref, alt, ".", *(filters or ["PASS"]), ".", layout, *calls]))
    path.write_text("\n".join(lines) + "\n")
    return path


def convert_vcf(plain_path, file_format):
    if file_format == "windows":
        plain_path.write_bytes(b"\xef\xbb\xbf" + plain_path.read_bytes().replace(b"\n", b"\r\n"))
    if file_format in ("plain", "windows"):
        return plain_path
    path = plain_path.with_suffix(".bcf" if "bcf" in file_format else ".vcf.gz")
    if file_format == "gzip":
        path.write_bytes(gzip.compress(plain_path.read_bytes()))
    else:
        output_type = "-Ou" if file_format == "raw bcf" else "-Ob" if "bcf" in file_format else "-Oz"
        pysam.bcftools.view(output_type, "-o", str(path), str(plain_path), catch_stdout=False)
    if file_format in ("tabix", "csi", "indexed bcf"):
        pysam.bcftools.index("-t" if file_format == "tabix" else "-c", str(path))
    return path


def format_vep_vcf(layout, *records, key="CSQ"):
    """Return an annotated VCF on chromosome 1, from records of (pos, ref, alt, the value of `key`)."""
    lines = ["##fileformat=VCFv4.2", f'##INFO=<ID={key},Number=.,Type=String,Description="Made up. Format: {layout}">']
    lines.append("#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO")
    lines += [f"chr1\t{pos}\t.\t{ref}\t{alt}\t.\t.\tDP=9;{key}={value}" for pos, ref, alt, value in records]
    return "\n".join(lines) + "\n"


def format_snpeff_vcf(*records):
    """Return a VCF on chromosome 1, from records of (pos, ref, alt, the value of ANN)."""
    layout = "Allele | Annotation | Annotation_Impact | Gene_Name | Gene_ID | Transcript_BioType | HGVS.c"
    text = format_vep_vcf("", *records, key="ANN")
    return text.replace("Made up. Format: ", f"Functional annotations: '{layout}' ")


def format_calls(alt_counts):
    """Return VCF genotypes. A negative count is missing."""
    return [("0/0", "0/1", "1/1")[count] if count >= 0 else "./." for count in alt_counts]


def create_minimal_study(directory, samples, records, links, phenotypes, layout="GT"):
    """Return the parameters of a study with the trait `y`. Each link is (chrom, start, end, gene)."""
    directory.mkdir(exist_ok=True)
    write_table(pd.DataFrame(links, columns=["chr", "start", "end", "TargetGene"]), directory / "links.tsv")
    (directory / "groups.csv").write_text("group,file,genome\ncells,links.tsv,GRCh38\n")
    return {
        "genotypes": str(write_vcf(directory / "calls.vcf", samples, records, layout)),
        "genome": "GRCh38",
        "phenotypes": write_table(pd.DataFrame({"IID": samples, **phenotypes}), directory / "phenotypes.tsv"),
        "trait": "y",
        "input": str(directory / "groups.csv"),
    }


def create_mixed_format_study(directory):
    """Return the oracle study with its group in four other formats, and its annotations in three files and a spec."""
    links = read_oracle_table("links.tsv")
    links["chr"] = links["chr"].astype(str).str.removeprefix("chr")
    scores = read_oracle_table("annotations.tsv")
    scores["chrom"] = scores["chrom"].str.removeprefix("chr")
    _write_lifted_links(links, directory)
    _write_variant_lists(links.merge(scores, left_on="chr", right_on="chrom").query("start < pos <= end"), directory)
    _write_split_annotations(scores, directory)
    (directory / "groups.csv").write_text(
        "group,file,genome,select,regenie_anno,regenie_masks\nlifted,old.tsv,hg19,,,\n"
        "saige,saige,hg38,,,\nregenie,sets,hg38,M1,anno,masks\nvep,vep.tsv,hg38,missense,,\n"
    )
    return ORACLE | {
        "input": str(directory / "groups.csv"),
        "chain": str(directory / "lift.chain"),
        "annotations": [str(directory / "{first,second}.tsv*"), str(directory / "signal.bedGraph")],
        "annotation_spec": str(directory / "spec.yaml"),
        "trait": "status",
    }


def _write_lifted_links(links, directory):
    shifted_links = links.assign(start=links["start"] + _LIFTOVER_OFFSET, end=links["end"] + _LIFTOVER_OFFSET)
    write_table(shifted_links, directory / "old.tsv")
    source_range = f"{_LIFTOVER_OFFSET} {9_000_000 + _LIFTOVER_OFFSET}"
    chains = [
        f"chain 1 chr{chrom} {length} + {source_range} chr{chrom} 9000000 + 0 9000000 1\n9000000\n\n"
        for chrom, length in list(CONTIG_LENGTHS["GRCh37"].items())[:3]
    ]
    (directory / "lift.chain").write_text("".join(chains))


def _write_variant_lists(pairs, directory):
    pairs = pairs.assign(key=pairs[["chrom", "pos", "ref", "alt"]].astype(str).agg(":".join, axis=1))
    vep = pairs.assign(Location=pairs["chrom"] + ":" + pairs["pos"].astype(str), Consequence="missense_variant")
    vep = vep.rename(columns={"key": "#Uploaded_variation", "alt": "Allele", "TargetGene": "SYMBOL"})
    write_table(vep[["#Uploaded_variation", "Location", "Allele", "Consequence", "SYMBOL"]], directory / "vep.tsv")
    genes = list(pairs.groupby("TargetGene"))
    lines_by_file = {
        "saige": [f"{gene} var {' '.join(variants['key'])}" for gene, variants in genes],
        "sets": [f"{gene} {variants['chrom'].iloc[0]} 1 {','.join(variants['key'])}" for gene, variants in genes],
        "anno": [f"{key} {gene} any" for key, gene in pairs[["key", "TargetGene"]].to_numpy()],
        "masks": ["M1 any"],
    }
    for name, lines in lines_by_file.items():
        (directory / name).write_text("".join(f"{line}\n" for line in lines))


def _write_split_annotations(scores, directory):
    first_name, *middle_names, last_name = scores.columns[4:]
    write_table(scores.drop(columns=[*middle_names, last_name]), directory / "first.tsv")
    indexed_scores = scores.drop(columns=[first_name, last_name]).rename(columns={"chrom": "#chrom"})
    pysam.tabix_index(write_table(indexed_scores, directory / "second.tsv"), seq_col=0, start_col=1, end_col=1)
    track = scores.assign(start=scores["pos"] - 1)[["chrom", "start", "pos", last_name]]
    track.to_csv(directory / "signal.bedGraph", sep="\t", header=False, index=False)
    spec_lines = [f"{name}: [{name}]\n" for name in (first_name, *middle_names)]
    (directory / "spec.yaml").write_text("".join(spec_lines) + f"{last_name}: [signal]\n")
