# TensorRT at FP16. Run `cxr-triage models tensorrt triton_repo`, then:
# docker compose -f compose.yaml -f compose.tensorrt.yaml up --detach
services:
  triton:
    command:
      - tritonserver
      - --model-repository=/srv/triton_repo
      - --model-control-mode=explicit
      - --load-model=*
      - --model-config-name=tensorrt
    healthcheck: { start_period: 20m } # The engines are built at each start.
