# CPU:   docker build -t fl .
# CUDA:  docker build -t fl --build-arg EXTRA=cuda .
# JAX's CUDA wheels bring their own libraries, so both start from plain Python.
FROM python:3.13-slim

ARG EXTRA=""
ENV UV_PROJECT_ENVIRONMENT=/opt/fl UV_NO_CACHE=1 UV_PYTHON_DOWNLOADS=never
RUN pip install --no-cache-dir uv

# The dependencies come first, so that a change to fl leaves their layer cached.
WORKDIR /src
COPY pyproject.toml uv.lock ./
RUN uv sync --frozen --no-dev --no-install-project ${EXTRA:+--extra $EXTRA}
COPY . .
RUN uv sync --frozen --no-dev --no-editable ${EXTRA:+--extra $EXTRA}

# Any user may run the image, so the caches go where anyone can write.
ENV PATH=/opt/fl/bin:$PATH HOME=/tmp
WORKDIR /runs
ENTRYPOINT ["fl"]
CMD ["--help"]
