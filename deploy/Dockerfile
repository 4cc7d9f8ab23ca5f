# From the repository's root:
#   docker build -f deploy/Dockerfile -t gcl .
# PyTorch's usual build brings its own CUDA libraries, so this image serves CPUs and GPUs. For a smaller one without
# them, add --build-arg TORCH_INDEX=<the address of PyTorch's CPU builds, from its installation page>.
FROM python:3.14 AS build
ARG TORCH_INDEX=""
WORKDIR /source
ENV PATH=/opt/gcl/bin:$PATH
COPY constraints.txt .
RUN python -m venv /opt/gcl \
    && pip install --no-cache-dir --constraint constraints.txt ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} --no-deps torch
COPY pyproject.toml README.md ./
COPY gcl_core gcl_core
COPY flows flows
COPY tasks tasks
RUN pip install --no-cache-dir --constraint constraints.txt ".[s3]" psycopg2-binary

FROM python:3.14-slim
# LightGBM needs OpenMP's library.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 gcl
COPY --from=build /opt/gcl /opt/gcl
ENV PATH=/opt/gcl/bin:$PATH \
    GCL_HOME=/home/gcl/data \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    DO_NOT_TRACK=1 \
    MLFLOW_DISABLE_TELEMETRY=true
USER 1000
WORKDIR /home/gcl
CMD ["gcl", "worker"]
