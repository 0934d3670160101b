# Alerts for Postrider. Each fires once for a relay, however many processes it has.
# docs/reference/monitoring.md says how to load them, and docs/runbook.md what to do about each.
groups:
  - name: postrider
    rules:
      # With --config-dir, each metric has the label `relay`, and there is a postrider_config_error.
      # Otherwise the alerts take that label from this.
      - record: postrider:sole_relay
        expr: postrider_info unless on (job, instance) postrider_config_error

      - alert: PostriderDown
        expr: |
          max by (relay) (max_over_time(postrider_info[1d]))
          unless max by (relay) (postrider_info)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No process of relay {{ $labels.relay }} answers, and its slot keeps all new WAL.
          runbook_url: docs/runbook.md#postriderdown

      - alert: PostriderNoLeader
        expr: |
          min by (relay) (
            postrider_state{state="standby"}
            * on (job, instance) group_left (relay) postrider:sole_relay
            or postrider_state{state="standby"}
            and on (job, instance) postrider_config_error
          ) == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Every process of relay {{ $labels.relay }} is standing by.
          runbook_url: docs/runbook.md#postridernoleader

      - alert: PostriderBlocked
        expr: |
          max by (relay) (
            postrider_state{state="blocked"}
            * on (job, instance) group_left (relay) postrider:sole_relay
            or postrider_state{state="blocked"}
            and on (job, instance) postrider_config_error
          ) == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Relay {{ $labels.relay }} publishes nothing until a person decides.
          runbook_url: docs/runbook.md#postriderblocked

      - alert: PostriderPaused
        expr: |
          max by (relay) (
            postrider_state{state="paused"}
            * on (job, instance) group_left (relay) postrider:sole_relay
            or postrider_state{state="paused"}
            and on (job, instance) postrider_config_error
          ) == 1
          unless max by (relay) (
            postrider_pause_seconds
            * on (job, instance) group_left (relay) postrider:sole_relay
            or postrider_pause_seconds
            and on (job, instance) postrider_config_error
          ) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Relay {{ $labels.relay }} publishes nothing until dead letters are replayed or discarded.
          runbook_url: docs/runbook.md#postriderpaused

      - alert: PostriderLeftPaused
        expr: |
          max by (relay) (
            postrider_pause_seconds
            * on (job, instance) group_left (relay) postrider:sole_relay
            or postrider_pause_seconds
            and on (job, instance) postrider_config_error
          ) > 3600
        labels:
          severity: warning
        annotations:
          summary: Relay {{ $labels.relay }} has been paused for {{ $value | humanizeDuration }}.
          runbook_url: docs/runbook.md#postriderleftpaused

      - alert: PostriderStalled
        expr: |
          max by (relay) (
            postrider_stalled_seconds
            * on (job, instance) group_left (relay) postrider:sole_relay
            or postrider_stalled_seconds
            and on (job, instance) postrider_config_error
          ) > 120
          unless max by (relay) (
            postrider_state{state=~"blocked|paused"}
            * on (job, instance) group_left (relay) postrider:sole_relay
            or postrider_state{state=~"blocked|paused"}
            and on (job, instance) postrider_config_error
          ) == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Relay {{ $labels.relay }} has been waiting for a server for {{ $value | humanizeDuration }}.
          runbook_url: docs/runbook.md#postriderstalled

      - alert: PostriderSlotNearlyLost
        expr: |
          min by (relay) (
            (postrider_safe_wal_bytes <= postrider_retained_wal_bytes / 3)
            * on (job, instance) group_left (relay) postrider:sole_relay
            or (postrider_safe_wal_bytes <= postrider_retained_wal_bytes / 3)
            and on (job, instance) postrider_config_error
          )
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The slot of relay {{ $labels.relay }} can be lost after {{ $value | humanize1024 }}B more WAL.
          runbook_url: docs/runbook.md#postriderslotnearlylost

      - alert: PostriderRetainedWalHigh
        expr: |
          max by (relay) (
            postrider_retained_wal_bytes
            * on (job, instance) group_left (relay) postrider:sole_relay
            or postrider_retained_wal_bytes
            and on (job, instance) postrider_config_error
          ) > 10 * 1024 ^ 3
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: PostgreSQL keeps {{ $value | humanize1024 }}B of WAL for relay {{ $labels.relay }}.
          runbook_url: docs/runbook.md#postriderretainedwalhigh

      - alert: PostriderSlotUnseen
        expr: |
          max by (relay) (
            (postrider_stalled_seconds == 0)
            * on (job, instance) group_left (relay) postrider:sole_relay
            or (postrider_stalled_seconds == 0)
            and on (job, instance) postrider_config_error
          )
          unless max by (relay) (
            postrider_retained_wal_bytes
            * on (job, instance) group_left (relay) postrider:sole_relay
            or postrider_retained_wal_bytes
            and on (job, instance) postrider_config_error
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Relay {{ $labels.relay }} cannot measure its slot, so the alerts on WAL are blind.
          runbook_url: docs/runbook.md#postriderslotunseen

      - alert: PostriderEventsLate
        expr: |
          max by (relay) (
            postrider_oldest_unconfirmed_seconds
            * on (job, instance) group_left (relay) postrider:sole_relay
            or postrider_oldest_unconfirmed_seconds
            and on (job, instance) postrider_config_error
          ) > 60
          unless max by (relay) (
            postrider_stalled_seconds
            * on (job, instance) group_left (relay) postrider:sole_relay
            or postrider_stalled_seconds
            and on (job, instance) postrider_config_error
          ) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Relay {{ $labels.relay }} is {{ $value | humanizeDuration }} behind.
          runbook_url: docs/runbook.md#postridereventslate

      - alert: PostriderDeadLetters
        expr: |
          max by (relay) (
            postrider_dead_letters_open
            * on (job, instance) group_left (relay) postrider:sole_relay
            or postrider_dead_letters_open
            and on (job, instance) postrider_config_error
          ) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Relay {{ $labels.relay }} has {{ $value }} open dead letters.
          runbook_url: docs/runbook.md#postriderdeadletters

      - alert: PostriderGap
        expr: |
          min by (relay, table) (
            postrider_gap_age_seconds
            * on (job, instance) group_left (relay) postrider:sole_relay
            or postrider_gap_age_seconds
            and on (job, instance) postrider_config_error
          ) < 86400
        labels:
          severity: warning
        annotations:
          summary: Rows of {{ $labels.table }} may be missing from Kafka (relay {{ $labels.relay }}).
          runbook_url: docs/runbook.md#postridergap

      - alert: PostriderTableSuspended
        expr: |
          max by (relay, table) (
            postrider_table_suspended
            * on (job, instance) group_left (relay) postrider:sole_relay
            or postrider_table_suspended
            and on (job, instance) postrider_config_error
          ) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Changes of {{ $labels.table }} are not published (relay {{ $labels.relay }}).
          runbook_url: docs/runbook.md#postridertablesuspended

      - alert: PostriderFlapping
        expr: |
          sum by (relay) (
            increase(postrider_leaderships_total[15m])
            * on (job, instance) group_left (relay) postrider:sole_relay
            or increase(postrider_leaderships_total[15m])
            and on (job, instance) postrider_config_error
          ) > 5
        labels:
          severity: warning
        annotations:
          summary: Relay {{ $labels.relay }} keeps starting again from its checkpoint.
          runbook_url: docs/runbook.md#postriderflapping

      - alert: PostriderPartitionCountChanged
        expr: |
          sum by (relay) (
            (postrider_partition_count_changes_total > 0
              unless postrider_partition_count_changes_total
                == postrider_partition_count_changes_total offset 1h)
            * on (job, instance) group_left (relay) postrider:sole_relay
            or (postrider_partition_count_changes_total > 0
              unless postrider_partition_count_changes_total
                == postrider_partition_count_changes_total offset 1h)
            and on (job, instance) postrider_config_error
          )
        labels:
          severity: warning
        annotations:
          summary: A topic of relay {{ $labels.relay }} has another number of partitions, so keys have moved.
          runbook_url: docs/runbook.md#postriderpartitioncountchanged

      - alert: PostriderConfigError
        expr: max by (file) (postrider_config_error) == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: The file {{ $labels.file }} is not applied, so its relay runs as before or not at all.
          runbook_url: docs/runbook.md#postriderconfigerror

      - alert: PostriderConsumerLagging
        expr: |
          max by (group, topic) (postrider_consumer_lag_records) > 10000
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Group {{ $labels.group }} is {{ $value }} records behind on {{ $labels.topic }}.
          runbook_url: docs/runbook.md#postriderconsumerlagging
