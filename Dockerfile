# With Podman or buildah, build with --format docker to keep the health check.

# Any image with Python 3.11 or newer and its venv module.
ARG BASE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE} AS build
# Such as: tokenizer,fleet
ARG EXTRAS=""
# To build from a folder of wheels or from a mirror. pip reads these itself.
ARG PIP_INDEX_URL=""
ARG PIP_NO_INDEX=""
ARG PIP_FIND_LINKS=""
ENV PIP_CONSTRAINT=/src/constraints.txt PIP_BUILD_CONSTRAINT=/src/constraints.txt \
    PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY sidecar sidecar
# pip stays in an environment of its own, so that it is not shipped with the sidecar.
RUN python3 -m venv /tmp/pip \
    && python3 -m venv --without-pip /opt/sidecar \
    && /tmp/pip/bin/pip --python /opt/sidecar/bin/python install --quiet ".${EXTRAS:+[$EXTRAS]}"

FROM ${BASE}
LABEL org.opencontainers.image.title="llm-slo-sidecar" org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /opt/sidecar /opt/sidecar
COPY deploy/image/healthcheck.py /opt/sidecar/healthcheck.py
# A new named volume takes this folder's owner. Group 0 lets OpenShift's random user write too.
RUN install -d -o 65532 -g 0 -m 0770 /var/lib/llm-slo-sidecar
# These beat a config file, so move a listener with its variable, which the health check follows.
# On an IPv6-only network, use [::]:8800 and [::]:8801.
ENV PATH=/opt/sidecar/bin:/usr/local/bin:/usr/bin:/bin \
    SIDECAR_LISTEN=0.0.0.0:8800 \
    SIDECAR_ADMIN_LISTEN=0.0.0.0:8801 \
    SIDECAR_STATE_DIR=/var/lib/llm-slo-sidecar
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
# SQLite and Python fall back on the working directory when /tmp is read-only.
WORKDIR /var/lib/llm-slo-sidecar
VOLUME /var/lib/llm-slo-sidecar
EXPOSE 8800 8801
HEALTHCHECK --interval=10s --timeout=5s --start-period=10s \
    CMD ["python", "-I", "-S", "/opt/sidecar/healthcheck.py"]
ENTRYPOINT ["sidecar"]
CMD ["serve"]
