# The image that gke_pretrain.sh builds. By hand, from the checkout:
#   docker build --file=launch/Dockerfile --build-arg=JAX=cuda12 .
FROM python:3.11-slim
WORKDIR /bert_jax

# The libraries first, so that an edit to the code rebuilds and pushes only the last layers.
ARG JAX=tpu
COPY requirements.txt requirements-extras.txt ./
RUN pip install --no-cache-dir -r requirements.txt -c requirements-extras.txt "jax[$JAX]"

ARG EXTRAS=
COPY . .
RUN pip install --no-cache-dir -c requirements.txt -c requirements-extras.txt -e ".${EXTRAS:+[$EXTRAS]}"

ENV BERT_JAX_PYTHON=/usr/local/bin/python PYTHONUNBUFFERED=1
ENTRYPOINT ["bash", "/bert_jax/launch/run_host.sh"]
