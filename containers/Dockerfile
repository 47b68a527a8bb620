# The image contains dependencies only: Nextflow stages raremap's own code for every task.
# BASE_IMAGE is any Linux x86-64 image with bash and micromamba on PATH, and without a compiler.
ARG BASE_IMAGE=docker.io/mambaorg/micromamba:2.0.5

FROM ${BASE_IMAGE} AS builder
ARG DEVICE=cpu
USER root
ENV PATH=/opt/raremap/bin:${PATH} PIP_NO_CACHE_DIR=1
COPY environment-${DEVICE}.yml /tmp/environment.yml
# The toolchain is needed only while pip builds the libraries that have no wheel. Triton, which pip installs with
# PyTorch's CUDA build, is a compiler and calls a C compiler at run time. Without it PyTorch uses precompiled kernels.
RUN micromamba create --yes --quiet --prefix /opt/raremap --file /tmp/environment.yml \
    && pip uninstall --yes --quiet triton \
    && micromamba remove --yes --quiet --force --prefix /opt/raremap \
        binutils_impl_linux-64 conda-gcc-specs gcc gcc_impl_linux-64 gxx gxx_impl_linux-64 kernel-headers_linux-64 \
        ld_impl_linux-64 libgcc-devel_linux-64 libsanitizer libstdcxx-devel_linux-64 sysroot_linux-64 \
    && micromamba clean --all --force-pkgs-dirs --yes

FROM ${BASE_IMAGE}
USER root
COPY --from=builder /opt/raremap /opt/raremap
ENV PATH=/opt/raremap/bin:${PATH}
# PyTorch 2.10 derives its default cache directory from the user name, and fails for a user ID with no passwd entry,
# as under the `docker` profile. Nothing is written to this directory.
ENV TORCHINDUCTOR_CACHE_DIR=/tmp
ENTRYPOINT []
CMD ["bash"]
