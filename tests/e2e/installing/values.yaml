# Every optional part of the chart, for ./dev lint and chart.rs.
image:
  repository: example/postrider
  pullSecrets: [pull]
config: name = "shop"
secrets:
  env:
    POSTRIDER_KAFKA__BROKERS: {name: kafka, key: brokers}
  files: [postgres]
env:
  POSTRIDER_DELIVERY: exactly-once
serviceAccount:
  annotations: {example.com/role: relay}
podAnnotations: {example.com/team: shop}
podLabels: {team: shop}
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: dedicated, operator: Exists}]
priorityClassName: high
serviceMonitor:
  enabled: true
  labels: {release: prometheus}
prometheusRule:
  enabled: true
  labels: {release: prometheus}
  runbookUrl: https://example.com/runbook
