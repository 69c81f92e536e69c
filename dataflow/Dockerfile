# One image for Dataflow's workers and for the Flex Template's launcher. From the repository's root:
#
#   make image IMAGE=NAME
#
# That passes the versions of Python and Beam that the project has installed. The machine that starts
# a job needs the same ones as its workers.
ARG PYTHON
ARG BEAM

FROM gcr.io/dataflow-templates-base/python311-template-launcher-base AS launcher

FROM apache/beam_python${PYTHON}_sdk:${BEAM}
ARG BEAM
ARG EXTRAS=gcp,tensorflow,openvino

COPY pyproject.toml README.md LICENSE /source/
COPY beam_tfio /source/beam_tfio
RUN pip install --no-cache-dir "apache-beam==${BEAM}" "/source[${EXTRAS}]" && rm -r /source

# numba's cache is for one kind of processor, and the workers' may differ from the builder's.
ENV NUMBA_CPU_NAME=generic
COPY dataflow/compile_kernels.py /tmp/
RUN python /tmp/compile_kernels.py

COPY --from=launcher /opt/google/dataflow/python_template_launcher /opt/google/dataflow/
COPY dataflow/launch.py /template/launch.py
ENV FLEX_TEMPLATE_PYTHON_PY_FILE=/template/launch.py

# The entry point stays Beam's, which the workers need. Dataflow starts the launcher by its path.
