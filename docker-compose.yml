# One machine's deployment; docs/operating.md explains it. A variable with no value here is passed on from
# .env or the shell, and only to the services that name it.
name: toolbridge

x-password: &password ${POSTGRES_PASSWORD:?put one in .env, such as the output of `openssl rand -hex 24`}

x-checks: &checks
  interval: 5s
  timeout: 5s
  retries: 6
  start_period: 90s

x-temporal-job: &temporal-job
  image: temporalio/admin-tools:1.31.2 # upgrade it together with the server
  entrypoint: [sh, -euc]
  restart: on-failure:5

x-app: &app
  build: .
  init: true # reaps what MCP servers leave behind
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    namespace: {condition: service_completed_successfully}

x-app-environment: &app-environment
  TEMPORAL_ADDRESS: temporal:7233
  TOOLBRIDGE_ENCRYPTION_KEYS:
  TOOLBRIDGE_TRUSTED_KEYS: ${TOOLBRIDGE_TRUSTED_KEYS:?run `toolbridge keygen >> .env`, so that only signed decisions count}
  TOOLBRIDGE_STORE: file:///store
  TOOLBRIDGE_LOG_FORMAT: json
  TOOLBRIDGE_LOG_LEVEL:

x-worker: &worker
  <<: *app
  stop_grace_period: 2m # longer than any tool's timeout, or a deploy can put a call in doubt
  volumes: ["desk:/data", "store:/store"]
  healthcheck:
    <<: *checks
    test:
      - CMD
      - python
      - -c
      - |
        from urllib.request import urlopen
        assert b"temporal_num_pollers" in urlopen("http://127.0.0.1:9464/metrics").read()

x-worker-environment: &worker-environment
  <<: *app-environment
  TOOLBRIDGE_METRICS_ADDRESS: 0.0.0.0:9464
  TOOLBRIDGE_CONCURRENCY:
  TOOLBRIDGE_LIVE_TEXT:
  TOOLBRIDGE_RATE_LIMITS:
  TOOLBRIDGE_TRACES:
  OTEL_EXPORTER_OTLP_ENDPOINT:
  OTEL_EXPORTER_OTLP_HEADERS:
  DESK_DATABASE: /data/desk.sqlite

services:
  postgres:
    image: postgres:16.13-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_USER: temporal
      POSTGRES_PASSWORD: *password
    networks: [database]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      <<: *checks
      # Over TCP, which stays closed while the image sets a new database up.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=temporal]

  # Makes or migrates Temporal's two databases. It changes nothing where they are up to date.
  schema:
    <<: *temporal-job
    depends_on:
      postgres: {condition: service_healthy}
    environment:
      SQL_PLUGIN: postgres12
      SQL_HOST: postgres
      SQL_PORT: "5432"
      SQL_USER: temporal
      SQL_PASSWORD: *password
    networks: [database]
    command:
      - |
        migrate() {
          export SQL_DATABASE="$$1"
          temporal-sql-tool create
          temporal-sql-tool setup-schema --version 0.0
          temporal-sql-tool update-schema --schema-dir "/etc/temporal/schema/postgresql/v12/$$2/versioned"
        }
        migrate temporal temporal
        migrate temporal_visibility visibility

  temporal:
    image: temporalio/server:1.31.2
    restart: unless-stopped
    depends_on:
      schema: {condition: service_completed_successfully}
    environment:
      DB: postgres12
      DB_PORT: "5432"
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: temporal
      POSTGRES_PWD: *password
      NUM_HISTORY_SHARDS: "512" # fixed when the database is first used; the default of 4 limits it for good
      BIND_ON_IP: 0.0.0.0
      TEMPORAL_BROADCAST_ADDRESS: 127.0.0.1 # its services are one process, and it is on two networks
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/dynamic.yaml
      TEMPORAL_VERSION_CHECK_DISABLED: "1"
      LOG_LEVEL: warn
    configs:
      - {source: temporal, target: /etc/temporal/dynamic.yaml}
    networks: [default, database]
    ports: ["127.0.0.1:7233:7233"]
    healthcheck:
      <<: *checks
      test: [CMD, nc, -z, 127.0.0.1, "7233"]

  # The last line waits until the namespace can be used, which is some seconds after it is made.
  namespace:
    <<: *temporal-job
    depends_on:
      temporal: {condition: service_healthy}
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_NAMESPACE: default
    command:
      - |
        retry() {
          for _ in $$(seq 60); do "$$@" && return; sleep 1; done
          return 1
        }
        retry temporal operator cluster health
        temporal operator namespace describe ||
          temporal operator namespace create --namespace "$$TEMPORAL_NAMESPACE" --retention 720h
        retry temporal workflow count

  ui:
    image: temporalio/ui:2.49.1
    restart: unless-stopped
    depends_on:
      namespace: {condition: service_completed_successfully}
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_CSRF_COOKIE_INSECURE: "true" # it is served without TLS
    ports: ["127.0.0.1:8233:8080"]
    healthcheck:
      <<: *checks
      test: [CMD, nc, -z, 127.0.0.1, "8080"]

  worker:
    <<: *worker
    command: [toolbridge, worker, worker.py, --queue, toolbridge]
    environment:
      <<: *worker-environment
      DESK_MODEL:
      ANTHROPIC_API_KEY:
      DEEPSEEK_API_KEY:
      GEMINI_API_KEY:
      OPENAI_API_KEY:
      CHAT_BASE_URL:

  # The payment system's credentials go here and nowhere else. No model's key does.
  payments:
    <<: *worker
    command: [toolbridge, worker, worker.py, --queue, payments]
    environment:
      <<: *worker-environment

  console:
    <<: *app
    command: [toolbridge, console, --host, 0.0.0.0, --port, "8787"]
    environment:
      <<: *app-environment
      TOOLBRIDGE_SIGNING_KEY: # no worker has it
      TOOLBRIDGE_UI_URL: http://127.0.0.1:8233
      TOOLBRIDGE_CONSOLE_REVIEWERS: /data/reviewers.json
      TOOLBRIDGE_CONSOLE_HOSTS:
    volumes: ["reviewers:/data", "store:/store"]
    ports: ["127.0.0.1:8787:8787"]
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8787/healthz')"]

  # In Socket Mode, so it opens no port. It starts only with `--profile slack`.
  slack:
    <<: *app
    profiles: [slack]
    command: [toolbridge, slack]
    environment:
      <<: *app-environment
      TOOLBRIDGE_SIGNING_KEY:
      TOOLBRIDGE_CONSOLE_REVIEWERS: /data/reviewers.json
      TOOLBRIDGE_SLACK_BOT_TOKEN:
      TOOLBRIDGE_SLACK_APP_TOKEN:
      TOOLBRIDGE_SLACK_CHANNEL:
      TOOLBRIDGE_SLACK_CHANNELS:
      TOOLBRIDGE_SLACK_CONSOLE_URL:
    volumes: ["reviewers:/data:ro", "store:/store"]

configs:
  temporal:
    # Without the first two, the server paces an agent's turns. The third is 10 by default.
    # The last shares the workers fairly among tenants.
    content: |
      history.transferProcessorMaxPollRPS: [{value: 1000}]
      system.enableActivityEagerExecution: [{value: true}]
      frontend.namespaceRPS.visibility: [{value: 50}]
      matching.enableFairness: [{value: true}]

networks:
  database:
    internal: true

volumes:
  postgres:
  desk:
  reviewers:
  store:
