"""A consumer that adds each order to its customer's balance once, however often it arrives."""

import io
import json
import logging
import os
import random
import signal
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import fastavro
import psycopg
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError
from psycopg.errors import DataError, IntegrityError, ProgramLimitExceeded

BROKERS = os.environ["BROKERS"]
TOPIC = os.environ.get("TOPIC", "outbox.event.order")
GROUP = os.environ.get("GROUP", "billing")
DEAD_LETTERS = f"{GROUP}.dead-letters"
ATTEMPTS_AT_A_BAD_EVENT = 3
SCHEMA_NOT_FOUND = 40403
# Whatever version an event was written with, this is the one it is read as.
ORDER_PLACED = json.loads(
    (Path(__file__).parent / "schemas/OrderPlaced.avsc").read_text()
)

log = logging.getLogger("billing")


class BadEvent(Exception):
    """The event itself is at fault. Every other exception counts as an outage."""


class Billing:
    """Applies events. What is particular to this application is in `apply`."""

    def __init__(self) -> None:
        self.registry = SchemaRegistryClient(
            {"url": os.environ["REGISTRY"], "max.retries": 0}
        )
        self.db: psycopg.Connection | None = None

    def handle(self, message: Message) -> None:
        event_id = header(message, "id")
        if header(message, "type") != "OrderPlaced":
            return
        order = self.decode(message.value() or b"")
        try:
            self.apply(event_id, order)
        except (DataError, IntegrityError, ProgramLimitExceeded) as error:
            raise BadEvent(f"the database refuses it: {summary(error)}") from error

    def apply(self, event_id: str, order: dict[str, Any]) -> None:
        if self.db is None or self.db.closed:
            self.db = psycopg.connect(os.environ["BILLING_DATABASE"], autocommit=True)
        with self.db.transaction():
            noted = self.db.execute(
                "INSERT INTO inbox (event_id) VALUES (%s) ON CONFLICT DO NOTHING",
                (event_id,),
            )
            if noted.rowcount == 0:
                log.info("dropped a repeat of %s", event_id)
                return
            self.db.execute(
                """INSERT INTO balances VALUES (%(customer_id)s, %(amount_cents)s)
                   ON CONFLICT (customer_id)
                   DO UPDATE SET owed_cents = balances.owed_cents + excluded.owed_cents""",
                order,
            )

    def decode(self, value: bytes) -> dict[str, Any]:
        """AvroDeserializer would do, but its errors do not tell an outage from a bad event."""
        if len(value) < 5 or value[0] != 0:
            raise BadEvent("it is not framed Avro")
        try:
            schema = self.registry.get_schema(int.from_bytes(value[1:5], "big"))
        except SchemaRegistryError as error:
            if error.error_code == SCHEMA_NOT_FOUND:
                raise BadEvent("the registry does not have its schema") from error
            raise
        try:
            writer = json.loads(schema.schema_str or "")
            order = fastavro.schemaless_reader(
                io.BytesIO(value[5:]), writer, ORDER_PLACED
            )
        except Exception as error:
            raise BadEvent(f"it cannot be decoded: {summary(error)}") from error
        return cast(dict[str, Any], order)


class DeadLetters:
    """A topic for the events that can never be applied, each with its origin and the reason."""

    def __init__(self) -> None:
        self.producer = Producer(
            {"bootstrap.servers": BROKERS, "enable.idempotence": True}
        )
        admin = AdminClient({"bootstrap.servers": BROKERS})
        topic = NewTopic(DEAD_LETTERS, 1, config={"retention.ms": "-1"})
        try:
            admin.create_topics([topic])[DEAD_LETTERS].result()
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise

    def send(self, message: Message, reason: str) -> None:
        """Returns only when the broker has confirmed the letter."""
        reports: list[KafkaError | None] = []
        self.producer.produce(
            DEAD_LETTERS,
            key=message.key(),
            value=message.value(),
            headers=[
                *headers(message),
                ("dead-letter.origin", origin(message)),
                ("dead-letter.reason", reason),
            ],
            on_delivery=lambda error, _: reports.append(error),
        )
        while not reports:
            self.producer.poll(1)
        if reports[0] is not None:
            raise KafkaException(reports[0])
        log.error("%s is a dead letter: %s", origin(message), reason)


def retry(step: Callable[..., None], message: Message, *arguments: str) -> None:
    """Waits out an outage of any length. Only a bad event uses up its attempts."""
    attempts, pause = 0, 0.1
    while True:
        try:
            return step(message, *arguments)
        except BadEvent:
            # A constraint may be waiting for a row that another consumer is about to write.
            attempts += 1
            if attempts == ATTEMPTS_AT_A_BAD_EVENT:
                raise
            cause = "a bad event"
        except Exception as error:  # noqa: BLE001
            cause = summary(error)
        log.warning("retrying %s within %.1f s: %s", origin(message), pause, cause)
        time.sleep(random.uniform(pause / 2, pause))
        pause = min(pause * 2, 10)


def headers(message: Message) -> list[tuple[str, Any]]:
    return cast(list[tuple[str, Any]], message.headers() or [])


def header(message: Message, name: str) -> str:
    for key, value in headers(message):
        if key == name and isinstance(value, bytes):
            return value.decode(errors="replace")
    raise BadEvent(f"it has no {name} header")


def origin(message: Message) -> str:
    return f"{message.topic()}/{message.partition()}/{message.offset()}"


def summary(error: Exception) -> str:
    """Leaves out the error's text, which can quote the payload."""
    if isinstance(error, KafkaException):
        return str(error.args[0].name())
    return type(error).__name__


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log.setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    billing, dead_letters = Billing(), DeadLetters()
    consumer = Consumer(
        {
            "bootstrap.servers": BROKERS,
            "group.id": GROUP,
            # Under its old name, a restarted process gets its partitions back at once.
            "group.instance.id": os.environ.get("INSTANCE", socket.gethostname()),
            "isolation.level": "read_committed",
            "auto.offset.reset": "earliest",
            # The client commits only the offsets that are stored below.
            "enable.auto.offset.store": False,
            "auto.commit.interval.ms": 1000,
            # The relay creates the topic with the first event.
            "topic.metadata.refresh.interval.ms": 3000,
        }
    )
    consumer.subscribe([TOPIC])
    try:
        while True:
            message = consumer.poll(1)
            if message is None:
                continue
            if problem := message.error():
                if problem.fatal():
                    raise KafkaException(problem)
                log.warning("%s", problem.str())
                continue
            try:
                retry(billing.handle, message)
            except BadEvent as reason:
                retry(dead_letters.send, message, str(reason))
            try:
                consumer.store_offsets(message)
            except KafkaException as error:
                # A long outage costs the partition. Its next owner gets this event as a repeat.
                log.warning("offset not stored: %s", summary(error))
    finally:
        consumer.close()


if __name__ == "__main__":
    main()
