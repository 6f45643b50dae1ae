# An Orthanc to try the node with, at http://127.0.0.1:8042 (user admin, ORTHANC_PASSWORD from .env):
# docker compose -f compose.yaml -f compose.orthanc.yaml up --detach
services:
  orthanc:
    image: orthancteam/orthanc:26.11.1
    user: orthanc
    restart: unless-stopped
    environment:
      ORTHANC__DICOM_AET: PACS
      ORTHANC__REGISTERED_USERS: '{"admin": "${ORTHANC_PASSWORD:?set it in .env}"}'
      ORTHANC__DICOM_MODALITIES: '{"triage": ["CXR_TRIAGE", "listener", 11112]}'
    ports: ["127.0.0.1:8042:8042"]
    # Not its db folder, which the image lacks: Docker would make that one for root alone.
    volumes: ["orthanc:/var/lib/orthanc"]
    networks: [hospital]
    healthcheck:
      test: [CMD, /probes/test-aliveness.py, --user=admin, "--pwd=${ORTHANC_PASSWORD}"]
      start_period: 30s

volumes:
  orthanc:
