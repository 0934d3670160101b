-- The order service's table. Its outbox, ../migrations/outbox.sql, is in the same database.
CREATE TABLE orders (
    id           text   PRIMARY KEY,
    customer_id  text   NOT NULL,
    amount_cents bigint NOT NULL
);
