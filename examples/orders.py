"""An order service. It commits an order and its event together, and never talks to Kafka."""

import os

from flask import Flask, request
from psycopg.types.json import Json
from psycopg_pool import ConnectionPool

app = Flask(__name__)
pool = ConnectionPool(os.environ["ORDERS_DATABASE"], open=True)


@app.put("/orders/<order_id>")
def put_order(order_id: str) -> tuple[str, int]:
    """The client chooses the id, so it can ask again when it got no answer."""
    match request.get_json():
        case {"customer_id": str(customer_id), "amount_cents": cents} if (
            type(cents) is int and 0 < cents < 2**63
        ):
            if place_order(order_id, customer_id, cents):
                return "placed\n", 201
            return "an order with this id exists\n", 409
        case _:
            return "send a customer_id and a positive, whole amount_cents\n", 400


def place_order(order_id: str, customer_id: str, amount_cents: int) -> bool:
    """Returns False, and writes nothing, if the id is taken."""
    order = {
        "order_id": order_id,
        "customer_id": customer_id,
        "amount_cents": amount_cents,
    }
    with pool.connection() as db, db.transaction():
        inserted = db.execute(
            """INSERT INTO orders (id, customer_id, amount_cents)
               VALUES (%(order_id)s, %(customer_id)s, %(amount_cents)s)
               ON CONFLICT (id) DO NOTHING""",
            order,
        )
        if inserted.rowcount == 0:
            return False
        db.execute(
            """INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
               VALUES ('order', %s, 'OrderPlaced', %s)""",
            (order_id, Json(order)),
        )
    return True
