-- The recommended outbox table. Insert a row in the same transaction as the change it announces.
-- The first five columns have Debezium's names, so either relay can read it.
CREATE TABLE IF NOT EXISTS public.outbox (
    -- Sent as the header "id", for consumers to deduplicate by.
    id             uuid        PRIMARY KEY DEFAULT gen_random_uuid(),
    -- Chooses the topic: outbox.event.<aggregatetype>.
    aggregatetype  text        NOT NULL,
    -- The record's key. Events with one key arrive in commit order.
    aggregateid    text        NOT NULL,
    -- Chooses the Avro schema.
    type           text        NOT NULL,
    -- json, not jsonb, which PostgreSQL would have to turn back into text for every event.
    -- NULL gives a tombstone.
    payload        json,
    -- clock_timestamp(), not now(), so that the rows of one transaction keep their order.
    created_at     timestamptz NOT NULL DEFAULT clock_timestamp(),
    correlation_id text,
    -- Each member becomes a header.
    headers        jsonb       CHECK (jsonb_typeof(headers) = 'object')
);
