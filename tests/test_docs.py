"""The examples, links and API reference in the documentation, and the pins of the container environments."""

import inspect
import re
import tomllib

import numpy as np
import pytest
import yaml
from studies import ORACLE, ROOT

import raremap
from raremap.params import Params, parse_options, read_params_file
from raremap.variant_sets.samplesheet import read_samplesheet

API_PAGE = ROOT / "docs" / "api.md"


def run_first_example(page):
    """Execute the page's first Python block, and return its variables."""
    source = re.search(r"```python\n(.*?)```", page.read_text(), re.DOTALL)[1]
    variables = {}
    exec(source, variables)
    return variables


def list_anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]


def format_parameters(function):
    """Return the function's parameter list as the API page writes it: with defaults, and without annotations."""
    parameters = inspect.signature(function).parameters.values()
    unannotated = [parameter.replace(annotation=inspect.Parameter.empty) for parameter in parameters]
    return str(inspect.Signature(unannotated))


def test_tutorial_example_ranks_causal_variants_first():
    variables = run_first_example(ROOT / "docs" / "tutorial.md")
    assert variables["results"]["log_p_omnibus"] < -10
    variants = variables["fine_map"](variables["null"], variables["gene"]).variants
    assert set(variants.nsmallest(3, "rank").index) == {0, 1, 2}


def test_api_example_reproduces_top_gene_and_plots_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    demo_directory = tmp_path / "demo"
    demo_directory.mkdir()
    (demo_directory / "params.yaml").write_text(yaml.safe_dump(ORACLE | {"trait": "status"}))

    variables = run_first_example(API_PAGE)

    expected = variables["top_row"]
    actual = variables["test_result"]
    assert actual["beta"] == pytest.approx(expected["beta"], rel=1e-4)
    assert np.exp(actual["log_p_skato"]) == pytest.approx(expected["p_skato"], rel=1e-3, abs=0)
    assert sorted(variables["variants"]["rank"]) == list(range(1, expected["n_variants"] + 1))
    assert (demo_directory / "gene.pdf").read_bytes().startswith(b"%PDF")


def test_api_page_has_section_for_every_public_name():
    actual = re.findall(r"(?m)^### (\w+)$", API_PAGE.read_text())
    assert sorted(actual) == sorted(raremap.__all__)


def test_api_page_signatures_match_code():
    public_objects = [getattr(raremap, name) for name in raremap.__all__]
    functions = [*filter(inspect.isfunction, public_objects), raremap.Gene.from_arrays]
    expected = [function.__qualname__ + format_parameters(function) for function in functions]
    actual = re.findall(r"(?m)^    ([\w.]+\(.*\)) -> ", API_PAGE.read_text())
    assert sorted(actual) == sorted(expected)


@pytest.mark.parametrize("name", ["exome", "gruyere_paper"])
def test_example_params_and_samplesheet_are_valid(name):
    params = parse_options(Params, read_params_file(ROOT / "examples" / f"{name}.yaml"))
    groups = read_samplesheet(ROOT / params.input, params.genome, has_chain=params.chain is not None)
    assert len(groups) >= 3


def test_relative_links_resolve_to_files_and_headings():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for relative_path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / relative_path if relative_path else page
            assert target.is_file(), (page.name, relative_path)
            assert not anchor or anchor in list_anchors(target), (page.name, relative_path, anchor)


@pytest.mark.parametrize(
    ("device", "extras", "expected_unpinned"),
    [("cpu", ["bigwig"], {"torch"}), ("gpu", ["bigwig", "enformer"], set()), ("abc", ["abc"], {"torch", "pyro-ppl"})],
)
def test_image_environment_matches_lock_file(device, extras, expected_unpinned):
    locked_packages = tomllib.loads((ROOT / "uv.lock").read_text())["package"]
    project = next(package for package in locked_packages if package["name"] == "raremap")
    required_names = {dependency["name"] for dependency in project["dependencies"]}
    required_names |= {dependency["name"] for extra in extras for dependency in project["optional-dependencies"][extra]}
    environment = yaml.safe_load((ROOT / "containers" / f"environment-{device}.yml").read_text())
    pins = {tuple(line.split()[0].split("==")) for line in environment["dependencies"][-1]["pip"]}
    assert pins <= {(package["name"], package.get("version")) for package in locked_packages}, "run containers/lock.py"
    assert required_names - {name for name, _ in pins} == expected_unpinned
