# From the repository's root: docker build -f deploy/Dockerfile -t moorage:0.1.0 .
# Any base with glibc, sh, ln, mkdir, chown, and Python 3.11 or later with pip will do.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
# For a mirror, or a folder of wheels.
ARG PIP_INDEX_URL
ARG PIP_FIND_LINKS
ARG PIP_NO_INDEX
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
COPY requirements.txt .
RUN python3 -m venv --without-pip /opt/moorage \
 && python3 -m pip --python /opt/moorage install --no-deps --only-binary :all: -r requirements.txt
COPY . .
RUN python3 -m pip wheel --no-deps --wheel-dir dist . \
 && python3 -m pip --python /opt/moorage install --no-deps dist/*.whl

FROM ${BASE}
COPY --from=build /opt/moorage /opt/moorage
RUN mkdir /data && chown 65532:65532 /data
ENV PATH=/opt/moorage/bin:$PATH
USER 65532:65532
ENTRYPOINT ["moorage"]
CMD ["--help"]
