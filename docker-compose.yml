name: perdure

# Ports are published on loopback only: whoever reaches Temporal or its UI can send approval signals.
services:
  perdure:
    build: .
    init: true
    restart: unless-stopped
    # The service drains for up to 25 s.
    stop_grace_period: 40s
    environment:
      DATABASE_URL: postgres://perdure:${POSTGRES_PASSWORD:-perdure}@postgres:5432/perdure
      TEMPORAL_ADDRESS: temporal:7233
      PERDURE_API_KEY: ${PERDURE_API_KEY:?set it in .env to a long random string (openssl rand -hex 32)}
      # No value: passed on only when it is set.
      OPENAI_API_KEY:
      ANTHROPIC_API_KEY:
      PERDURE_VAULT_KEY:
    ports:
      - 127.0.0.1:7860:7860
    volumes:
      - perdure-data:/data
    depends_on:
      postgres: { condition: service_healthy }
      temporal-namespace: { condition: service_completed_successfully }

  postgres:
    image: pgvector/pgvector:0.8.1-pg16-bookworm
    restart: unless-stopped
    # Each of Temporal's four services keeps its own pools, which together can pass the default of 100.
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
    ports:
      - 127.0.0.1:7233:7233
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
  # Temporal's defaults add about 150 ms to every turn of an agent.
  temporal-tuning:
    content: |
      history.transferProcessorMaxPollRPS: [{ value: 1000 }]
      system.enableActivityEagerExecution: [{ value: true }]
      system.enableEagerWorkflowStart: [{ value: true }]

volumes:
  perdure-data:
  postgres-data:
