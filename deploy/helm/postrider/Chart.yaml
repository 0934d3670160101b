apiVersion: v2
name: postrider
description: Relays events from PostgreSQL's WAL to Kafka, with a standby
type: application
version: 0.2.0
appVersion: 0.2.0
# For the disruption budget's unhealthyPodEvictionPolicy.
kubeVersion: ">=1.27.0-0"
