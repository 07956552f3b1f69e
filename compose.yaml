# A cluster on one machine, to try one out. docs/deployment.md says how, and what to change for production.
name: headrace

x-headrace: &headrace
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 45s
  environment:
    DATABASE_URL: postgresql://headrace@postgres/headrace
    PGPASSWORD: ${POSTGRES_PASSWORD:?Choose a password for the database}
    TEMPORAL_ADDRESS: temporal:7233
    HEADRACE_TOKEN: ${HEADRACE_TOKEN:?Choose a token for the API and the editor}
    HEADRACE_MASTER_KEY: ${HEADRACE_MASTER_KEY:?Choose a master key}
    OPENAI_API_KEY:
    ANTHROPIC_API_KEY:
    GEMINI_API_KEY:
  volumes:
    - ${PROJECT:?Give the project's full path}:/project
    - data:/project/.headrace
  depends_on:
    postgres: {condition: service_healthy}
    temporal: {condition: service_healthy}

services:
  server:
    <<: *headrace
    ports: ["127.0.0.1:3010:3010"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:3010/healthz/serving')"]
      interval: 10s

  worker:
    <<: *headrace
    command: [worker]
    deploy: {replicas: 2}

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: headrace
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, headrace]
      interval: 2s
      retries: 30

  # The development server, in memory. After a restart, Headrace tells it again of every run that has work to do.
  temporal:
    image: temporalio/temporal:1.7.0
    restart: unless-stopped
    command: [server, start-dev, --ip, 0.0.0.0, --headless, --dynamic-config-value, matching.enableFairness=true]
    healthcheck:
      test: [CMD, temporal, workflow, count]
      interval: 2s
      retries: 30

volumes:
  data:
  postgres:
