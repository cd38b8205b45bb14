# One image for the API, the workers and the dashboard.
FROM python:3.11-slim-bookworm

ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1 NUMBA_CACHE_DIR=/home/kdrift/numba
RUN groupadd --gid 10001 kdrift && useradd --create-home --uid 10001 --gid 10001 kdrift

# The dependencies come first, so that a change to the code does not install PyTorch again.
WORKDIR /src
COPY pyproject.toml ./
RUN touch README.md && pip install ".[server]"
COPY README.md LICENSE ./
COPY libs libs
COPY services services
RUN pip install --no-deps --force-reinstall .

USER 10001:10001
WORKDIR /home/kdrift
RUN python -m kdrift_core.numerics.embedding

ENTRYPOINT ["kdrift"]
CMD ["--help"]
