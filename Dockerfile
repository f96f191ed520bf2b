# A controller or a worker, for a Linux load machine. It holds no llama-server.
FROM python:3.11.13-slim-bookworm

COPY . /source
RUN pip install --no-cache-dir /source \
    && useradd --create-home --uid 1000 slothound \
    && install -d -o slothound /work /work/runs

USER slothound
WORKDIR /work
ENTRYPOINT ["slothound"]
