# The distributed node. Set POSTGRES_PASSWORD and REDIS_PASSWORD in .env, edit deploy/node.toml,
# then `docker compose up --detach`. See docs/deployment.md.
name: cxr-triage

x-hardened: &hardened
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: { driver: local }

x-node: &node
  <<: *hardened
  build: .
  user: "10001:10001"
  init: true
  stop_grace_period: 90s
  environment:
    CXR_TRIAGE_CONFIG: /etc/cxr-triage/node.toml
    CXR_TRIAGE_DATA_DIR: /var/lib/cxr-triage
    CXR_TRIAGE_DATABASE_URL: postgresql://cxr@postgres:5432/cxr
    PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    CXR_TRIAGE_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
    CXR_TRIAGE_TRITON_URL: triton:8001
    CXR_TRIAGE_LISTENER__HOST: 0.0.0.0
    CXR_TRIAGE_WEB__HOST: 0.0.0.0
    CXR_TRIAGE_WEB__RUN_JOBS: "false" # The trainer does.
    TZ: ${TZ:-UTC}
  volumes:
    - data:/var/lib/cxr-triage
    - ./deploy:/etc/cxr-triage:ro
  networks: [hospital, internal]
  # Not Redis or Triton: images are accepted, and wait, while those are down.
  depends_on:
    postgres: { condition: service_healthy }

x-checks: &checks
  interval: 30s
  timeout: 15s
  start_period: 60s

services:
  listener:
    <<: *node
    command: [cxr-triage, listen]
    ports: ["11112:11112"]
    healthcheck: { <<: *checks, test: [CMD, cxr-triage, health, listener] }

  worker:
    <<: *node
    command: [cxr-triage, work]
    deploy: { replicas: 2 }
    healthcheck: { <<: *checks, test: [CMD, cxr-triage, health, worker] }

  web:
    <<: *node
    command: [cxr-triage, web]
    # Set WEB_ADDRESS=0.0.0.0 once HTTPS is configured.
    ports: ["${WEB_ADDRESS:-127.0.0.1}:8080:8080"]
    healthcheck: { <<: *checks, test: [CMD, cxr-triage, health, web] }

  trainer:
    <<: *node
    build: { context: ., args: { EXTRAS: "[train]" } }
    command: [cxr-triage, trainer]
    cpu_shares: 64 # Of the usual 1024, so that training gives way to triage.
    healthcheck: { <<: *checks, test: [CMD, cxr-triage, health, trainer] }

  postgres:
    <<: *hardened
    # Another major version cannot open the volume, and another Debian sorts its indexes differently.
    image: postgres:15-bookworm
    user: postgres
    environment:
      POSTGRES_USER: cxr
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    shm_size: 256m
    volumes: ["database:/var/lib/postgresql/data"]
    networks: [internal]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, cxr]
      interval: 5s
      start_period: 60s

  redis:
    <<: *hardened
    image: redis:8
    user: redis
    # It holds only wake-up messages, so it saves nothing.
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    networks: [internal]
    healthcheck: { <<: *checks, test: [CMD, redis-cli, -e, ping] }

  triton:
    <<: *hardened
    image: nvcr.io/nvidia/tritonserver:26.12-py3
    user: "1000:1000"
    # Explicit control lets workers upload a promoted version, so only they may reach this server.
    command:
      - tritonserver
      - --model-repository=/srv/triton_repo
      - --model-control-mode=explicit
      - --load-model=*
    volumes:
      - ./triton_repo:/srv/triton_repo:ro
      - ./models/cxr_models/shipped:/srv/models/cxr_models/shipped:ro # Where its links lead.
    shm_size: 1g
    networks: [internal]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]
    healthcheck: { <<: *checks, test: [CMD, curl, --fail, "http://127.0.0.1:8000/v2/health/ready"] }

networks:
  hospital:
  internal: { internal: true }

volumes:
  data:
  database:
