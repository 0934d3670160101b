# For `promtool test rules`. Each case names all the alerts that fire, so it shows as well that the
# others stay silent. Process a leads and process b stands by.
rule_files:
  - ../../../deploy/prometheus/alerts.yml

tests:
  - name: a healthy pair with an unlimited slot, and a takeover
    interval: 1m
    input_series:
      - &a { series: 'postrider_info{job="p",instance="a",relay="shop"}', values: 1x90 }
      - &b { series: 'postrider_info{job="p",instance="b",relay="shop"}', values: 1x90 }
      - &a_leads { series: 'postrider_state{job="p",instance="a",state="standby"}', values: 0x90 }
      - &b_stands_by { series: 'postrider_state{job="p",instance="b",state="standby"}', values: 1x90 }
      - &flows { series: 'postrider_stalled_seconds{job="p",instance="a"}', values: 0x90 }
      - &retains { series: 'postrider_retained_wal_bytes{job="p",instance="a"}', values: 1000000x90 }
      - { series: 'postrider_safe_wal_bytes{job="p",instance="a"}', values: Inf+0x90 }
      - { series: 'postrider_oldest_unconfirmed_seconds{job="p",instance="a"}', values: 0.01x90 }
      - { series: 'postrider_dead_letters_open{job="p",instance="a"}', values: 0x90 }
      - { series: 'postrider_leaderships_total{job="p",instance="a"}', values: 0x10 1x80 }
      - { series: 'postrider_partition_count_changes_total{job="p",instance="a"}', values: 0x90 }
      - { series: 'postrider_consumer_lag_records{group="mail",topic="t"}', values: 20x90 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 20m, exp_samples: [] }

  - name: one process of two is gone, and then both
    interval: 1m
    input_series:
      - { series: 'postrider_info{job="p",instance="a",relay="shop"}', values: 1x5 stale }
      - { series: 'postrider_info{job="p",instance="b",relay="shop"}', values: 1x15 stale }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 12m, exp_samples: [] }
      - expr: &firing count by (alertname, relay) (ALERTS{alertstate="firing"})
        eval_time: 19m
        exp_samples: [{ labels: '{alertname="PostriderDown",relay="shop"}', value: 1 }]

  - name: only standbys
    interval: 1m
    input_series: [*b, *b_stands_by]
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples: [{ labels: '{alertname="PostriderNoLeader",relay="shop"}', value: 1 }]

  - name: waiting, then blocked, then paused, each with one alert
    interval: 1m
    input_series:
      - *a
      - *b
      - *a_leads
      - *b_stands_by
      - { series: 'postrider_stalled_seconds{job="p",instance="a"}', values: 0+60x30 }
      - { series: 'postrider_oldest_unconfirmed_seconds{job="p",instance="a"}', values: 0+60x30 }
      - { series: 'postrider_state{job="p",instance="a",state="blocked"}', values: 0x9 1x9 0x10 }
      - { series: 'postrider_state{job="p",instance="a",state="paused"}', values: 0x19 1x10 }
    alert_rule_test:
      - alertname: PostriderStalled
        eval_time: 5m
        exp_alerts:
          - exp_labels: { relay: shop, severity: critical }
            exp_annotations:
              summary: Relay shop has been waiting for a server for 5m 0s.
              runbook_url: docs/runbook.md#postriderstalled
    promql_expr_test:
      - { expr: *firing, eval_time: 2m, exp_samples: [] }
      - expr: *firing
        eval_time: 9m
        exp_samples: [{ labels: '{alertname="PostriderStalled",relay="shop"}', value: 1 }]
      - expr: *firing
        eval_time: 15m
        exp_samples: [{ labels: '{alertname="PostriderBlocked",relay="shop"}', value: 1 }]
      - expr: *firing
        eval_time: 25m
        exp_samples: [{ labels: '{alertname="PostriderPaused",relay="shop"}', value: 1 }]

  - name: an operator pauses the relay, and forgets it
    interval: 1m
    input_series:
      - *a
      - { series: 'postrider_state{job="p",instance="a",state="paused"}', values: 1x90 }
      - { series: 'postrider_pause_seconds{job="p",instance="a"}', values: 1+60x90 }
    promql_expr_test:
      - { expr: *firing, eval_time: 30m, exp_samples: [] }
      - expr: *firing
        eval_time: 62m
        exp_samples: [{ labels: '{alertname="PostriderLeftPaused",relay="shop"}', value: 1 }]

  - name: WAL piles up toward a limit of 40 GB, and the slot is lost
    interval: 1m
    input_series:
      - *a
      - { series: 'postrider_retained_wal_bytes{job="p",instance="a"}', values: 0+1e9x40 0x10 }
      - { series: 'postrider_safe_wal_bytes{job="p",instance="a"}', values: 40e9-1e9x40 0x10 }
    promql_expr_test:
      - expr: *firing
        eval_time: 29m
        exp_samples: [{ labels: '{alertname="PostriderRetainedWalHigh",relay="shop"}', value: 1 }]
      - expr: *firing
        eval_time: 32m
        exp_samples:
          - { labels: '{alertname="PostriderRetainedWalHigh",relay="shop"}', value: 1 }
          - { labels: '{alertname="PostriderSlotNearlyLost",relay="shop"}', value: 1 }
      - expr: *firing
        eval_time: 48m
        exp_samples: [{ labels: '{alertname="PostriderSlotNearlyLost",relay="shop"}', value: 1 }]

  - name: events flow, and the slot cannot be measured
    interval: 1m
    input_series: [*a, *flows]
    promql_expr_test:
      - expr: *firing
        eval_time: 11m
        exp_samples: [{ labels: '{alertname="PostriderSlotUnseen",relay="shop"}', value: 1 }]

  - name: events flow, with every lesser trouble
    interval: 1m
    input_series:
      - *a
      - *flows
      - *retains
      - { series: 'postrider_oldest_unconfirmed_seconds{job="p",instance="a"}', values: 90x20 0x70 }
      - { series: 'postrider_dead_letters_open{job="p",instance="a"}', values: 3x20 0x70 }
      - { series: 'postrider_gap_age_seconds{job="p",instance="a",table="t"}', values: 84000+60x90 }
      - { series: 'postrider_table_suspended{job="p",instance="a",table="t"}', values: 1x20 stale }
      - { series: 'postrider_leaderships_total{job="p",instance="a"}', values: 0+1x20 20x70 }
      - { series: 'postrider_partition_count_changes_total{job="p",instance="a"}', values: 1x90 }
      - { series: 'postrider_consumer_lag_records{group="mail",topic="t"}', values: 50000x20 0x70 }
    promql_expr_test:
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - { labels: '{alertname="PostriderEventsLate",relay="shop"}', value: 1 }
          - { labels: '{alertname="PostriderDeadLetters",relay="shop"}', value: 1 }
          - { labels: '{alertname="PostriderGap",relay="shop"}', value: 1 }
          - { labels: '{alertname="PostriderTableSuspended",relay="shop"}', value: 1 }
          - { labels: '{alertname="PostriderFlapping",relay="shop"}', value: 1 }
          - { labels: '{alertname="PostriderPartitionCountChanged",relay="shop"}', value: 1 }
          - { labels: '{alertname="PostriderConsumerLagging"}', value: 1 }
      - { expr: ALERTS, eval_time: 70m, exp_samples: [] }

  - name: a process with several relays, beside one with a single relay
    interval: 1m
    input_series:
      - *a
      - { series: 'postrider_state{job="p",instance="a",state="blocked"}', values: 1x90 }
      - { series: 'postrider_info{job="p",instance="c",relay="one"}', values: 1x90 }
      - { series: 'postrider_info{job="p",instance="c",relay="two"}', values: 1x90 }
      - { series: 'postrider_state{job="p",instance="c",relay="one",state="blocked"}', values: 0x90 }
      - { series: 'postrider_state{job="p",instance="c",relay="two",state="blocked"}', values: 1x90 }
      - { series: 'postrider_dead_letters_open{job="p",instance="c",relay="one"}', values: 3x90 }
      - { series: 'postrider_config_error{job="p",instance="c",file="one.toml"}', values: 0x90 }
      - { series: 'postrider_config_error{job="p",instance="c",file="two.toml"}', values: 1x90 }
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="PostriderBlocked",relay="shop"}', value: 1 }
          - { labels: '{alertname="PostriderBlocked",relay="two"}', value: 1 }
          - { labels: '{alertname="PostriderDeadLetters",relay="one"}', value: 1 }
          - { labels: '{alertname="PostriderConfigError"}', value: 1 }
