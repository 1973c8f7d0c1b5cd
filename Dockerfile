# docker build -t vlmdiff .
# docker build -t vlmdiff --build-arg ENGINES="vllm lmdeploy" .    (for a GPU host)
ARG BASE=debian:bookworm-slim
FROM ${BASE}

# The engines compile kernels at run time, hence g++ and ninja. The PostgreSQL client is for backups.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      ca-certificates g++ libgl1 libglib2.0-0 ninja-build postgresql-client python3-dev python3-venv tini \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 1000 --create-home vlmdiff \
 && install -d -o vlmdiff -g vlmdiff /app /data /opt/venv /opt/engines /usr/local/cuda
USER 1000
WORKDIR /app
ENV HOME=/home/vlmdiff PATH=/opt/venv/bin:$PATH UV_SYSTEM_CERTS=1 UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1

COPY --chown=1000:1000 requirements.txt ./
RUN python3 -m venv /opt/venv \
 && pip install --no-cache-dir "$(grep '^uv==' requirements.txt)" \
 && uv pip install --python /opt/venv -r requirements.txt

# FlashInfer, DeepGEMM and TileLang need nvcc. torch pins the CUDA toolkit and brings the rest of it, which is
# linked here under the names that compilers look for. The driver's libcuda is mounted at run time.
RUN uv pip install --python /opt/venv "cuda-toolkit[nvcc,cccl]" \
 && toolkit="$(echo /opt/venv/lib/python3*/site-packages/nvidia/cu13)" \
 && ln -s lib "$toolkit/lib64" \
 && ln -s "$toolkit"/* /usr/local/cuda/ \
 && for library in "$toolkit"/lib/*.so.*; do ln -sf "$library" "${library%.so.*}.so"; done \
 && mkdir "$toolkit/lib/stubs" \
 && ln -s "/usr/lib/$(g++ -print-multiarch)/libcuda.so.1" "$toolkit/lib/stubs/libcuda.so"
ENV CUDA_HOME=/usr/local/cuda PATH=$PATH:/usr/local/cuda/bin

COPY --chown=1000:1000 . ./
RUN uv pip install --python /opt/venv --no-deps -e .

# Engines that are not baked in are installed on first use, into the volume.
ARG ENGINES=""
ENV VLMDIFF_CACHE=${ENGINES:+/opt/engines}
ENV VLMDIFF_CACHE=${VLMDIFF_CACHE:-/data/cache}
RUN python -m cli.bake ${ENGINES}

ENV VLMDIFF_HOME=/data HF_HOME=/data/huggingface VLMDIFF_HOST=0.0.0.0 VLMDIFF_PORT=7860 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
VOLUME /data
EXPOSE 7860
HEALTHCHECK --interval=30s --timeout=10s --start-period=60s CMD ["python", "-m", "cli.health"]
ENTRYPOINT ["tini", "--"]
CMD ["vlmdiff", "serve"]
