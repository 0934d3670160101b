"""Prints Kafka records as the CloudEvents SDK reads them, one JSON line each.

The argument is a JSON list of records, with their bytes in hexadecimal.
"""

import json
import sys

from cloudevents.core.bindings.kafka import KafkaMessage, from_kafka_event

for record in json.loads(sys.argv[1]):
    headers = {name: text.encode() for name, text in record["headers"].items()}
    message = KafkaMessage(
        headers=headers, key=None, value=bytes.fromhex(record["value"])
    )
    event = from_kafka_event(message)
    data = event.get_data()
    found = {
        **event.get_attributes(),
        "time": event.get_time().isoformat(),
        "data": data.hex() if isinstance(data, bytes) else data,
    }
    print(json.dumps(found))
