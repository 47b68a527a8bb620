"""Build the images and run a smoke test in each."""

import argparse
import sys
from pathlib import Path

import docker

import raremap

_CONTAINERS_DIRECTORY = Path(__file__).resolve().parent
_DOCKER_TIMEOUT_SECONDS = 3600
_COMMON_SMOKE_TEST = r"""
set -e
ps --version
toolchain_pattern='(^|-)(cc|c\+\+|gcc|g\+\+|gfortran|clang|rustc|cargo|nvcc|ptxas|cc1|cc1plus|as|ld)$'
if find / -xdev -type f -executable -printf '%f\n' 2>/dev/null | grep -E "$toolchain_pattern" >&2; then
    echo 'The image contains the compiler executables listed above.' >&2
    exit 1
fi
"""
_DEMO_SMOKE_TEST = """
python -c 'import pyBigWig; assert pyBigWig.numpy'
python -c 'import torch; assert (torch.version.cuda is not None) == {has_cuda}'
python -m raremap demo --outdir /tmp/demo --genes 36 --causal_genes 3 --samples 1500
test -s /tmp/demo/results/fit/gene_effects.tsv
"""
_ENFORMER_SMOKE_TEST = """
python -c 'import raremap.workflow.task, raremap.steps.plan_enformer, raremap.steps.predict_deltas'
"""
_ABC_SMOKE_TEST = """
macs3 --version
python -c 'import raremap.workflow.task, raremap.steps.call_peaks, raremap.steps.predict_links'
"""
_DEVICE_SMOKE_TESTS = {
    "cpu": _DEMO_SMOKE_TEST.format(has_cuda=False),
    "gpu": _DEMO_SMOKE_TEST.format(has_cuda=True) + _ENFORMER_SMOKE_TEST,
    "abc": _ABC_SMOKE_TEST,
}


def build_image(
    client: docker.DockerClient, *, device: str, tag: str, base_image: str | None, network_mode: str | None
) -> None:
    """Build the image for `device` and stream the build log. Exit if the build fails."""
    build_arguments = {"DEVICE": device} | ({"BASE_IMAGE": base_image} if base_image else {})
    events = client.api.build(
        str(_CONTAINERS_DIRECTORY), tag, buildargs=build_arguments, network_mode=network_mode, rm=True, decode=True
    )
    for event in events:
        if "error" in event:
            sys.exit(f"error: {event['error']}")
        print(event.get("stream", ""), end="", flush=True)


def run_smoke_test(client: docker.DockerClient, *, device: str, tag: str) -> str:
    """Run the smoke test of `device` in image `tag` and return its standard output.

    As on a cluster, the user ID has no passwd entry or home directory, the code is read-only and there is no network.
    """
    return client.containers.run(
        tag,
        ["bash", "-c", _COMMON_SMOKE_TEST + _DEVICE_SMOKE_TESTS[device]],
        user="54321:54321",
        volumes={str(_CONTAINERS_DIRECTORY.parent / "bin"): {"bind": "/code", "mode": "ro"}},
        environment={"PYTHONPATH": "/code", "XDG_CACHE_HOME": "/tmp/cache"},
        network_mode="none",
        remove=True,
    ).decode()


def main() -> None:
    """Build and test the images that the command line selects."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", nargs="+", choices=list(_DEVICE_SMOKE_TESTS), default=["cpu", "gpu"])
    parser.add_argument("--name", default="raremap", help="image name, including the registry that you will push to")
    parser.add_argument("--base", help="base image with bash and micromamba, and without a compiler")
    parser.add_argument("--network", help="Docker network mode during the build")
    arguments = parser.parse_args()
    try:
        client = docker.from_env(timeout=_DOCKER_TIMEOUT_SECONDS)
        for device in arguments.devices:
            tag = f"{arguments.name}:{raremap.__version__}-{device}"
            build_image(client, device=device, tag=tag, base_image=arguments.base, network_mode=arguments.network)
            print(run_smoke_test(client, device=device, tag=tag), end="")
            size_gigabytes = client.images.get(tag).attrs["Size"] / 1e9
            print(f"{tag} passed its smoke test. Size: {size_gigabytes:.2f} GB.")
    except docker.errors.ContainerError as error:
        sys.exit(f"{error.stderr.decode()}error: the smoke test of {error.image} exited with code {error.exit_status}.")
    except docker.errors.DockerException as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
