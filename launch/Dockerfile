# The image that gke_pretrain.sh builds. By hand, from the checkout:
#   docker build --file=launch/Dockerfile --build-arg=EXTRAS=cuda .
FROM python:3.11-slim
ARG EXTRAS=tpu
WORKDIR /bert_jax

# The libraries first, so that an edit to the code rebuilds and pushes only the last layers.
COPY requirements.txt requirements-extras.txt setup.cfg ./
RUN pip install --no-cache-dir uv \
    && uv pip install --system --no-cache --requirement setup.cfg --extra "$EXTRAS" \
        --constraint requirements.txt --constraint requirements-extras.txt
COPY . .
RUN uv pip install --system --no-cache --no-deps --editable .

ENV BERT_JAX_PYTHON=/usr/local/bin/python PYTHONUNBUFFERED=1
ENTRYPOINT ["bash", "/bert_jax/launch/run_host.sh"]
