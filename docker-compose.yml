name: perdure

# The processes share no disk: each container's /data is its own, and only a cache.
x-perdure: &perdure
  build: .
  restart: unless-stopped
  # Longer than --drain.
  stop_grace_period: 40s
  deploy: { replicas: 2 }
  cap_drop: [ALL]
  environment:
    DATABASE_URL: postgres://perdure:${POSTGRES_PASSWORD:-perdure}@postgres:5432/perdure
    TEMPORAL_ADDRESS: temporal:7233
    PERDURE_BLOB_URL: s3://perdure
    PERDURE_S3_ENDPOINT: http://blobs:8333
    PERDURE_S3_ACCESS_KEY_ID: perdure
    PERDURE_S3_SECRET_ACCESS_KEY: ${S3_PASSWORD:-perdure}
    PERDURE_API_KEY: ${PERDURE_API_KEY:?set it in .env to a long random string (openssl rand -hex 32)}
    # No value: passed on only when it is set.
    PERDURE_VAULT_KEY:
    OTEL_EXPORTER_OTLP_ENDPOINT:
    # An API calls no model, but with no config file these choose the agent "default".
    OPENAI_API_KEY:
    ANTHROPIC_API_KEY:
  depends_on:
    postgres: { condition: service_healthy }
    blobs-bucket: { condition: service_completed_successfully }
    temporal-namespace: { condition: service_completed_successfully }

# Only the gateway is published by default: whoever reaches Temporal or its UI can approve calls, with no key.
services:
  api:
    <<: *perdure
    command: [serve, --role=api, --host=0.0.0.0, --data=/data]
    security_opt: [no-new-privileges]

  worker:
    <<: *perdure
    command: [serve, --role=worker, --host=0.0.0.0, --data=/data, --drain=25]
    # bubblewrap makes namespaces and mounts a /proc of its own, which a container's defaults forbid.
    security_opt: [no-new-privileges, seccomp=unconfined, apparmor=unconfined, systempaths=unconfined]

  # One address for however many APIs there are.
  gateway:
    image: caddy:2.11.2-alpine
    restart: unless-stopped
    configs:
      - { source: gateway, target: /etc/caddy/Caddyfile }
    ports:
      - 127.0.0.1:7860:7860
    depends_on: [api]

  blobs:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # The master, the filer and the volumes ask for no key, so they stay on the container's loopback.
    command:
      - server
      - -ip=127.0.0.1
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
      - -master.volumePreallocate=false
      - -master.telemetry=false
    environment:
      AWS_ACCESS_KEY_ID: perdure
      AWS_SECRET_ACCESS_KEY: ${S3_PASSWORD:-perdure}
    volumes:
      - blobs-data:/data
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, '8333']
      interval: 5s
      start_period: 60s

  blobs-bucket:
    image: chrislusf/seaweedfs:4.18
    network_mode: service:blobs
    entrypoint:
      - sh
      - -c
      - |
        ask() { echo "$$1" | weed shell -master=127.0.0.1:9333; }
        has_bucket() { ask s3.bucket.list | grep -qw perdure; }
        has_bucket || { ask 's3.bucket.create -name perdure'; has_bucket; }
    depends_on:
      blobs: { condition: service_healthy }

  postgres:
    image: pgvector/pgvector:0.8.1-pg16-bookworm
    restart: unless-stopped
    # Each of Temporal's four services keeps its own pools, and each Perdure process opens up to 17.
    command: [postgres, -c, max_connections=300]
    environment:
      POSTGRES_USER: perdure
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-perdure}
    volumes:
      - postgres-data:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the temporary server of the first start answers on the socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, perdure]
      interval: 5s
      start_period: 60s

  # Creates or upgrades Temporal's two databases. Every command is safe to repeat.
  temporal-schema:
    image: temporalio/admin-tools:1.31.0
    environment:
      SQL_PLUGIN: postgres12
      SQL_HOST: postgres
      SQL_PORT: 5432
      SQL_USER: perdure
      SQL_PASSWORD: ${POSTGRES_PASSWORD:-perdure}
    command:
      - sh
      - -ec
      - |
        migrate() {
          temporal-sql-tool --db "$$1" create
          temporal-sql-tool --db "$$1" setup-schema -v 0.0
          temporal-sql-tool --db "$$1" update-schema -d "/etc/temporal/schema/postgresql/v12/$$2/versioned"
        }
        migrate temporal temporal
        migrate temporal_visibility visibility
    depends_on:
      postgres: { condition: service_healthy }

  temporal:
    image: temporalio/server:1.31.0
    restart: unless-stopped
    environment:
      DB: postgres12
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: perdure
      POSTGRES_PWD: ${POSTGRES_PASSWORD:-perdure}
      BIND_ON_IP: 0.0.0.0
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/tuning.yaml
    configs:
      - { source: temporal-tuning, target: /etc/temporal/tuning.yaml }
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, '7233']
      interval: 5s
      start_period: 60s
    depends_on:
      temporal-schema: { condition: service_completed_successfully }

  temporal-namespace:
    image: temporalio/admin-tools:1.31.0
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    # Temporal's port opens a little before it can answer.
    command:
      - sh
      - -c
      - |
        for attempt in $$(seq 30); do
          temporal operator namespace describe --namespace default && exit 0
          temporal operator namespace create --namespace default --retention 72h
          sleep 2
        done
        echo 'Could not create the namespace "default". See: docker compose logs temporal' >&2
        exit 1
    depends_on:
      temporal: { condition: service_healthy }

  temporal-ui:
    image: temporalio/ui:2.49.1
    # Started only when it is asked for by name.
    profiles: [temporal-ui]
    restart: unless-stopped
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    ports:
      - 127.0.0.1:8233:8080
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, '8080']
      interval: 10s
      start_period: 30s
    depends_on:
      temporal: { condition: service_healthy }

configs:
  gateway:
    content: |
      {
        admin off
      }
      :7860 {
        reverse_proxy {
          dynamic a api 7860 {
            refresh 5s
            versions ipv4
          }
          lb_try_duration 10s
        }
      }
  # The first three save about 150 ms in every turn of an agent. The last lets tenants take turns.
  temporal-tuning:
    content: |
      history.transferProcessorMaxPollRPS: [{ value: 1000 }]
      system.enableActivityEagerExecution: [{ value: true }]
      system.enableEagerWorkflowStart: [{ value: true }]
      matching.enableFairness: [{ value: true }]

volumes:
  blobs-data:
  postgres-data:
