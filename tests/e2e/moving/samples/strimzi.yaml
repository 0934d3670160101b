apiVersion: kafka.strimzi.io/v1beta2
kind: KafkaConnect
metadata:
  name: main
spec:
  bootstrapServers: kafka-1:9093,kafka-2:9093
  tls:
    trustedCertificates: []
  authentication:
    type: scram-sha-512
    username: connect
    passwordSecret: {secretName: connect, password: password}
  config:
    value.converter.schemas.enable: false
    producer.compression.type: zstd
---
apiVersion: kafka.strimzi.io/v1beta2
kind: KafkaConnector
metadata:
  name: shop-outbox
  labels:
    strimzi.io/cluster: main
spec:
  class: io.debezium.connector.postgresql.PostgresConnector
  tasksMax: 1
  config:
    database.hostname: db.internal
    database.port: 5433
    database.user: débit
    database.password: ${secrets:shop/hunter2:password}
    database.dbname: shop
    database.sslmode: verify-full
    database.sslrootcert: /etc/ssl/shop ca.pem
    plugin.name: pgoutput
    slot.name: shop_slot
    topic.prefix: shop
    table.include.list: public\.outbox
    transforms: outbox
    transforms.outbox.type: io.debezium.transforms.outbox.EventRouter
    transforms.outbox.table.expand.json.payload: true
    transforms.outbox.table.fields.additional.placement: >-
      type:header:eventType,
      tenant:header
    transforms.outbox.route.topic.replacement: events.${routedByValue}
    key.converter: org.apache.kafka.connect.storage.StringConverter
---
apiVersion: kafka.strimzi.io/v1beta2
kind: KafkaConnector
metadata:
  name: archive
spec:
  class: io.debezium.connector.jdbc.JdbcSinkConnector
  config:
    topics: events.order
