# STEPWELL_TOKEN=$(openssl rand -hex 32) docker compose up --build --scale worker=3
#
# STEPWELL_PROJECT chooses the project's folder and STEPWELL_PORT the published port.
# The profile `storage` adds an object store and Litestream: see docs/compose.md.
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

# Without the secret there is no such file, and a container gets no AWS_* variable from it.
x-keys: &keys
  path: examples/objects${STEPWELL_OBJECTS_SECRET:+.env}
  required: false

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
  env_file: [*keys]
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
    depends_on:
      redis: { condition: service_started }
      # A role stops if it finds no bucket, and Litestream must outlast the last commit.
      objects: { condition: service_healthy, required: false }
      litestream: { condition: service_started, required: false }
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
    env_file: [*keys, { path: worker.env, required: false }]
    volumes: [*project]
    healthcheck:
      <<: *health
      test: [CMD, stepwell, health, --role, worker]

  objects:
    profiles: [storage]
    image: chrislusf/seaweedfs:4.18
    user: seaweed
    restart: unless-stopped
    stop_grace_period: 40s
    env_file: [*keys]
    environment:
      # One file of objects at a time, and not seven.
      WEED_MASTER_VOLUME_GROWTH_COPY_1: "1"
    # Without a key, it would let anybody in.
    entrypoint:
      - sh
      - -c
      - ': "$${AWS_SECRET_ACCESS_KEY:?set STEPWELL_OBJECTS_SECRET to a long random value}"; exec "$$@"'
      - objects
    # Only S3 listens beyond the container, since the other services ask for no key.
    command:
      - weed
      - -logtostderr=true
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
      - -master.peers=none
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0
      - -volume.preStopSeconds=0
    volumes: ["objects:/data"]
    # The first write also makes the bucket, which to SeaweedFS is a folder.
    healthcheck:
      <<: *health
      test:
        - CMD-SHELL
        - >-
          curl -fsS -X PUT -d ok http://127.0.0.1:8888/buckets/stepwell/health
          && curl -fsS http://127.0.0.1:8333/healthz

  litestream:
    profiles: [storage]
    image: litestream/litestream:0.5.10
    # The writer's user, since both write beside the database.
    user: "10001"
    init: true
    # The script ends once a day, to be started again.
    restart: unless-stopped
    stop_grace_period: 40s
    entrypoint: [sh, /etc/stepwell/litestream.sh]
    env_file: [*keys]
    environment:
      STEPWELL_DB: /data/stepwell.db
      LITESTREAM_REPLICA_URL: ${LITESTREAM_REPLICA_URL:-s3://stepwell/replica-1}
    depends_on:
      objects: { condition: service_healthy }
    volumes:
      - ./examples/litestream.sh:/etc/stepwell/litestream.sh:ro
      - ./examples/litestream.yml:/etc/stepwell/litestream.yml:ro
      # A new volume must take its owner from Stepwell's image, and not from this one.
      - data:/data:nocopy

volumes:
  # SQLite's write-ahead log needs a local disk: keep this a named volume.
  data:
  objects:
