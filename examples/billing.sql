-- The events that have been applied. A row is committed together with its event's effect.
CREATE TABLE inbox (
    event_id    uuid        PRIMARY KEY,
    received_at timestamptz NOT NULL DEFAULT now()
);

-- An event that was applied twice would show here: adding to a balance is not idempotent.
CREATE TABLE balances (
    customer_id text   PRIMARY KEY,
    owed_cents  bigint NOT NULL
);
