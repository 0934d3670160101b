name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

defaults:
  run:
    shell: bash

jobs:
  native:
    name: Lints, tests and the demo
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/prepare
      - run: .ci/run

  containers:
    name: The main path on testcontainers
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/prepare
      - run: ./dev test --test e2e 'relaying::'
        env:
          POSTRIDER_DEV_SERVERS: containers

  compose:
    name: The image in the Compose stack
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    env:
      COMPOSE_PROFILES: monitoring
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: docker compose up --build --wait
      - name: Orders arrive in Kafka
        run: timeout 60 docker compose exec -T relay postrider tail outbox.event.order --from-beginning --count 3
      - name: Grafana has the dashboard, and Prometheus the relay's metrics
        run: |
          curl --fail --silent http://127.0.0.1:3000/api/dashboards/uid/postrider | jq --exit-status .dashboard.title
          for _ in {1..30}; do
            curl --fail --silent 'http://127.0.0.1:9090/api/v1/query?query=postrider_published_events_total' |
              jq --exit-status '.data.result[0]' && exit
            sleep 2
          done
          exit 1
      - if: failure()
        run: docker compose logs
