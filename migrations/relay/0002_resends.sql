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

-- One that was there already must be the relay's.
DO $$ BEGIN
    IF (SELECT array_agg(attname::text ORDER BY attnum) FROM pg_attribute
        WHERE attrelid = 'resends'::regclass AND attnum > 0 AND NOT attisdropped)
        <> '{number,relay,outbox,columns,binary_payload}' THEN
        RAISE duplicate_table USING MESSAGE =
            'table resends belongs to another program: give postgres.schema a schema of its own';
    END IF;
END $$;
