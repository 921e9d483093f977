# STEPWELL_TOKEN=$(openssl rand -hex 32) docker compose up --build --scale worker=3
#
# STEPWELL_PROJECT chooses the project's folder and STEPWELL_PORT the published port.
name: stepwell

x-project: &project
  type: bind
  source: &folder ${STEPWELL_PROJECT:-./examples/quickstart}
  target: /project
  read_only: true

x-health: &health
  interval: 15s
  timeout: 10s
  retries: 3
  start_period: 30s

x-role: &role
  build:
    context: .
    # The image also gets what the project's requirements.txt lists.
    additional_contexts:
      project: *folder
  init: true
  restart: unless-stopped
  # Longer than --grace, so that steps in flight can finish.
  stop_grace_period: 40s
  environment: &broker
    STEPWELL_BROKER: redis://redis:6379/0
  # Compose stops a service before those it depends on. A worker needs the writer to commit its last
  # steps, which would otherwise execute again.
  depends_on: [redis, writer]

services:
  redis:
    image: redis:7-alpine
    # Redis only carries messages: it needs no disk, and must never evict one.
    command: [redis-server, --save, "", --appendonly, "no", --maxmemory-policy, noeviction]
    user: redis
    restart: unless-stopped
    healthcheck:
      <<: *health
      test: [CMD, redis-cli, ping]

  writer:
    <<: *role
    command: [stepwell, writer]
    depends_on: [redis]
    volumes: [*project, "data:/data"]
    healthcheck:
      <<: *health
      test: [CMD, stepwell, health, --role, writer]

  api:
    <<: *role
    # Every address of the container; the host publishes it on loopback alone.
    command: [stepwell, api, --host, 0.0.0.0]
    environment:
      <<: *broker
      STEPWELL_TOKEN: ${STEPWELL_TOKEN:?set it to a long random value; clients send it as a Bearer token}
      STEPWELL_READ_TOKEN: ${STEPWELL_READ_TOKEN:-}
    ports: ["127.0.0.1:${STEPWELL_PORT:-8787}:8787"]
    volumes: [*project, "data:/data"]
    healthcheck:
      <<: *health
      test: [CMD, stepwell, health, --role, api]

  worker:
    <<: *role
    command: [stepwell, worker]
    environment:
      <<: *broker
      # Each is passed on if it is set in the shell or in .env.
      OPENAI_API_KEY:
      ANTHROPIC_API_KEY:
      GOOGLE_API_KEY:
      GEMINI_API_KEY:
      OPENROUTER_API_KEY:
    # Any other variables that models and tools need.
    env_file: [{ path: worker.env, required: false }]
    volumes: [*project]
    healthcheck:
      <<: *health
      test: [CMD, stepwell, health, --role, worker]

# SQLite's write-ahead log needs a local disk: keep this a named volume.
volumes:
  data:
