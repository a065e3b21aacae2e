# pointserve on the CPU, with Prometheus and Grafana:
#   docker compose -f docker/compose.cpu.yaml up
# Settings go in docker/.env; docs/deployment.md lists them.
name: pointserve

include:
  - monitoring.yaml

services:
  pointserve:
    image: pointserve:cpu
    # The image is always built here, never pulled: a registry's image of that name is not ours.
    pull_policy: build
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: cpu
      args:
        TORCH_CPU_INDEX: ${TORCH_CPU_INDEX:-}
    ports:
      - "${PUBLISH_API:-127.0.0.1:8000}:8000"
    env_file:
      - path: .env
        required: false
    environment:
      # The port mapping and Prometheus count on these, whatever .env says.
      POINTSERVE_HOST: 0.0.0.0
      POINTSERVE_PORT: "8000"
      POINTSERVE_API_KEYS: ${POINTSERVE_API_KEYS:-}
      # Given where the port is published, the server goes without keys only if that is loopback.
      POINTSERVE_ALLOW_KEYLESS: ${POINTSERVE_ALLOW_KEYLESS:-${PUBLISH_API:-127.0.0.1:8000}}
      # Prometheus comes by the service's name.
      POINTSERVE_ALLOWED_HOSTS: pointserve,${POINTSERVE_ALLOWED_HOSTS:-}
    volumes:
      - "${MODELS_FOLDER:-models}:/models:ro"
      - cache:/cache
      - data:/data
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    # Longer than the server's --shutdown-timeout.
    stop_grace_period: 130s
    logging:
      driver: local  # It rotates, where the default would fill the disk.

volumes:
  models:
  cache:
  data:
