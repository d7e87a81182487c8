# What a companion computer needs, for amd64 and arm64. From the top of the repository:
#   docker buildx build --platform linux/amd64,linux/arm64 -f docker/onboard.Dockerfile .
FROM python:3.14-slim AS build
COPY . /source
RUN python -m venv /opt/lgflight && /opt/lgflight/bin/pip install --no-cache-dir /source

FROM python:3.14-slim
COPY --from=build /opt/lgflight /opt/lgflight
RUN useradd --create-home --uid 1000 --groups dialout,video lgflight
# Kernels are compiled for the processor that runs them, once, so keep the home folder in a volume.
ENV PATH=/opt/lgflight/bin:$PATH NUMBA_CACHE_DIR=/home/lgflight/kernels
USER 1000
WORKDIR /home/lgflight
ENTRYPOINT ["lgflight"]
