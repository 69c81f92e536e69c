# One image for Dataflow's workers and for the Flex Template's launcher. From the repository's root:
#
#   docker build -f dataflow/Dockerfile -t IMAGE .
#
# A job that is started from another machine needs the same versions of Python and Beam there.
ARG PYTHON=3.11
ARG BEAM=2.78.0

FROM gcr.io/dataflow-templates-base/python311-template-launcher-base AS launcher

FROM apache/beam_python${PYTHON}_sdk:${BEAM}
ARG BEAM
ARG EXTRAS=gcp,tensorflow,openvino

COPY pyproject.toml README.md LICENSE /source/
COPY beam_tfio /source/beam_tfio
RUN pip install --no-cache-dir "apache-beam==${BEAM}" "/source[${EXTRAS}]" && rm -r /source

COPY --from=launcher /opt/google/dataflow/python_template_launcher /opt/google/dataflow/
COPY dataflow/launch.py /template/launch.py
ENV FLEX_TEMPLATE_PYTHON_PY_FILE=/template/launch.py

# The entry point stays Beam's, which the workers need. Dataflow starts the launcher by its path.
