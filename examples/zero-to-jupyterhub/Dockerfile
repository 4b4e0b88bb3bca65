# From the top of the checkout, after `pip wheel --no-deps --wheel-dir dist .`:
#   docker build --file examples/zero-to-jupyterhub/Dockerfile --tag YOUR-REGISTRY/hub:4.4.0-va dist
ARG CHART_VERSION=4.4.0
FROM quay.io/jupyterhub/k8s-hub:${CHART_VERSION}

USER root
COPY jupyterhub_va_guard-*.whl /tmp/
# --no-deps: the image has all that the guard needs, and its JupyterHub must stay as it is.
RUN pip install --no-cache-dir --no-deps /tmp/jupyterhub_va_guard-*.whl
USER 1000
