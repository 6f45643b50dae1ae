# The full image, for its C++ compiler: pyjpegls has no wheel for this Python.
FROM python:3.14-trixie AS build
# The `train` extra brings PyTorch, which is several gigabytes, so only the trainer's image has it.
ARG EXTRAS=""
RUN python -m venv /opt/cxr-triage
COPY . /source
RUN /opt/cxr-triage/bin/pip install --no-cache-dir --constraint /source/constraints.txt "/source${EXTRAS}"

FROM python:3.14-slim-trixie
RUN useradd --uid 10001 --create-home cxr && install -d -o cxr -g cxr -m 700 /var/lib/cxr-triage
COPY --from=build /opt/cxr-triage /opt/cxr-triage
ENV PATH=/opt/cxr-triage/bin:$PATH CXR_TRIAGE_DATA_DIR=/var/lib/cxr-triage
USER 10001:10001
VOLUME /var/lib/cxr-triage
EXPOSE 11112 8080
CMD ["cxr-triage", "serve"]
