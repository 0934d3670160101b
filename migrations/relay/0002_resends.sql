-- A row here asks a relay to publish an event again. It is deleted in the transaction that inserts
-- it, and reaches the relay through the WAL, so the table stays empty.
-- Whoever may insert here can have the relay publish anything, to any topic that it may write.
CREATE TABLE IF NOT EXISTS resends (
    number         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    relay          text NOT NULL,
    outbox         text NOT NULL,
    columns        json NOT NULL,    -- the row, each value as text
    binary_payload boolean NOT NULL  -- whether the payload's column is a bytea
);
