# Triton without a GPU: docker compose -f compose.yaml -f compose.cpu.yaml up --detach
services:
  triton:
    deploy: !reset null
