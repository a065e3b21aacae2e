# From the repository's root:
#   docker build -f docker/Dockerfile --target gpu -t pointserve:gpu .
#   docker build -f docker/Dockerfile --target cpu -t pointserve:cpu .

# Any Debian with Python 3.14 as `python3`, its venv module and, for the GPU image, its headers.
ARG BASE=python:3.14-slim-trixie


FROM ${BASE} AS runtime
# Open3D loads these when it is imported. Numba's threads need libgomp.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libegl1 libgl1 libgomp1 libusb-1.0-0 \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/pointserve \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /cache pointserve \
    && mkdir /models \
    && mkdir -m 1777 /cache /data
# Jobs go under XDG_DATA_HOME. Unlike --data-dir, it lets a server start with no writable /data.
# USER spares libraries a look-up that fails for a UID with no account.
ENV PATH=/opt/pointserve/bin:$PATH \
    PIP_NO_CACHE_DIR=1 \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    POINTSERVE_HOST=0.0.0.0 \
    POINTSERVE_MODELS_DIR=/models \
    POINTSERVE_CACHE_DIR=/cache \
    XDG_DATA_HOME=/data \
    USER=pointserve
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=10s --start-period=120s \
    CMD ["python", "-I", "-S", "/opt/pointserve/healthcheck.py"]
ENTRYPOINT ["pointserve"]
CMD ["serve"]


# Apart from the dependencies, so that a change of source rebuilds only a small last layer.
FROM runtime AS package
COPY . /source
RUN pip install --no-deps --prefix /package /source \
    && install -m 644 /source/docker/healthcheck.py /package/


FROM runtime AS cpu
# An index of PyTorch's CPU builds. Without one, pip's own settings may bring gigabytes of CUDA.
ARG TORCH_CPU_INDEX=
COPY requirements.txt /opt/
RUN pip install --no-deps ${TORCH_CPU_INDEX:+--index-url "$TORCH_CPU_INDEX"} \
        "$(grep '^torch==' /opt/requirements.txt)" \
    && sed -i /^nvidia-/d /opt/requirements.txt \
    && pip install -r /opt/requirements.txt
COPY --from=package /package /opt/pointserve
# Whatever writes does so under /cache, so the root can be read-only.
ENV POINTSERVE_DEVICE=cpu HOME=/cache TMPDIR=/cache
VOLUME ["/models", "/cache", "/data"]
WORKDIR /models
USER 10001:10001


# CUDA 13.2 comes with PyTorch's wheels. Kernels reach the driver as machine code, not PTX, so the
# host needs only a driver for any CUDA 13: 580 or later.
FROM runtime AS gpu
# Triton compiles its launchers with a C compiler.
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*
COPY requirements.txt requirements-gpu.txt /opt/
RUN pip install -r /opt/requirements.txt -r /opt/requirements-gpu.txt \
    && python -c "import torch; assert str(torch.version.cuda).startswith('13.'), torch.__version__"
COPY --from=package /package /opt/pointserve
# Not `auto`, which would fall back to the CPU unnoticed.
ENV POINTSERVE_DEVICE=cuda HOME=/cache TMPDIR=/cache \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    NVIDIA_REQUIRE_CUDA="cuda>=13.0"
VOLUME ["/models", "/cache", "/data"]
WORKDIR /models
USER 10001:10001
