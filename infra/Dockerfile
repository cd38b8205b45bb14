# One image for the API, the workers and the dashboard.
FROM python:3.11-slim-bookworm

ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1 NUMBA_CACHE_DIR=/home/kdrift/numba
# The image has no C compiler, which the Triton kernels in PyTorch would need.
ENV TORCH_DISABLE_NATIVE_JIT=1
RUN groupadd --gid 10001 kdrift && useradd --create-home --uid 10001 --gid 10001 kdrift

# The dependencies come first, so that a change to the code does not install PyTorch again.
WORKDIR /src
COPY pyproject.toml ./
# Chooses PyTorch's build by uv's name for it, such as `cpu` or `cu126`. An empty value gives the default build.
ARG TORCH_BACKEND=
RUN touch README.md && pip install uv \
    && uv pip install --system --no-cache --compile-bytecode ${TORCH_BACKEND:+--torch-backend=$TORCH_BACKEND} ".[server]"
COPY README.md LICENSE ./
COPY libs libs
COPY services services
RUN pip install --no-deps --force-reinstall .

USER 10001:10001
WORKDIR /home/kdrift
# Compile UMAP now, so that a container's first job does not wait for it.
RUN python -m kdrift_core.numerics.embedding

ENTRYPOINT ["kdrift"]
CMD ["--help"]
