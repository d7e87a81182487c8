# lgflight with torch, on PX4's own image of PX4 and Gazebo Harmonic. From the top of the repository:
#   docker build -f docker/training.Dockerfile .
ARG PX4_VERSION=latest
FROM px4io/px4-sitl-gazebo:${PX4_VERSION}

# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        libegl-mesa0 libgl1-mesa-dri python3-gz-msgs10 python3-gz-transport13 python3-venv \
    && rm -rf /var/lib/apt/lists/*

COPY . /source
# The image's own Python is too old, and stays for Gazebo's bindings.
# hadolint ignore=DL3013
RUN python3 -m venv /opt/uv && /opt/uv/bin/pip install --no-cache-dir uv \
    && /opt/uv/bin/uv venv --seed --python 3.14 /opt/lgflight \
    && /opt/lgflight/bin/pip install --no-cache-dir \
        --extra-index-url https://download.pytorch.org/whl/cpu "/source[train]"

ENV PATH=/opt/lgflight/bin:$PATH LGFLIGHT_PX4=/opt/px4-gazebo NUMBA_CACHE_DIR=/runs/.kernels
WORKDIR /runs
ENTRYPOINT ["lgflight"]
