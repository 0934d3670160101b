-- The relay's own tables. The relay applies this in the schema that postgres.schema names;
-- `postrider setup --print` prints it ready for an administrator to run.

CREATE TABLE migrations (
    version    integer PRIMARY KEY,
    applied_at timestamptz NOT NULL DEFAULT now()
);

-- One row to a relay. It ties the letters to the checkpoint in Kafka.
CREATE TABLE relays (
    name    text PRIMARY KEY,
    lineage text NOT NULL,    -- the checkpoint's
    era     integer NOT NULL, -- rises with each new lineage, whose positions start afresh
    leader  bigint NOT NULL,  -- rises with each leader, and a write by an earlier one does nothing
    writes  bigint NOT NULL   -- fewer than the checkpoint has counted means that letters were lost
);

CREATE TABLE dead_letters (
    number            bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    relay             text NOT NULL,
    era               integer NOT NULL,
    lsn               pg_lsn NOT NULL,
    ordinal           bigint NOT NULL,
    lane              uuid NOT NULL,    -- letters that share one are published in order

    event_id          text NOT NULL,
    topic             text NOT NULL,
    event_key         text,
    event_type        text,
    outbox            text NOT NULL,
    committed_at      timestamptz NOT NULL,
    columns           json NOT NULL,    -- the row without its payload, each value as text
    payload           bytea,

    kind              text NOT NULL,
    reason            text NOT NULL,
    attempts          integer NOT NULL DEFAULT 1,
    stored_at         timestamptz NOT NULL DEFAULT now(),

    corrected_payload bytea,
    corrected_columns jsonb NOT NULL DEFAULT '{}',
    request           text CHECK (request IN ('replay', 'discard')),
    requested_by      text,             -- a role, or NULL for the relay itself
    revision          integer NOT NULL DEFAULT 0, -- rises with each request

    closed_at         timestamptz,
    closed_as         text CHECK (closed_as IN ('replayed', 'discarded')),

    CHECK ((closed_at IS NULL) = (closed_as IS NULL)),
    -- In this order the planner cannot mistake it for a way to find a lane's first letter.
    UNIQUE (lsn, ordinal, era, relay)
);

CREATE INDEX dead_letters_open ON dead_letters (relay, lane, era, lsn, ordinal)
    WHERE closed_at IS NULL;
CREATE INDEX dead_letters_requested ON dead_letters (relay, era, lsn, ordinal)
    WHERE request IS NOT NULL;
CREATE INDEX dead_letters_event ON dead_letters USING hash (event_id);
