"""Prints a topic's first records as Confluent's client decodes them, one JSON line each."""

import json
import sys

from confluent_kafka import Consumer
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

brokers, registry_url, topic, count = sys.argv[1:]
decode = AvroDeserializer(SchemaRegistryClient({"url": registry_url}))
consumer = Consumer(
    {"bootstrap.servers": brokers, "group.id": topic, "auto.offset.reset": "earliest"}
)
consumer.subscribe([topic])
for _ in range(int(count)):
    message = consumer.poll(60)
    if message is None or message.error():
        sys.exit(f"no record: {message and message.error()}")
    key = decode(message.key(), SerializationContext(topic, MessageField.KEY))
    value = decode(message.value(), SerializationContext(topic, MessageField.VALUE))
    print(json.dumps({"key": key, "value": value}, default=str))
consumer.close()
