SELECT pg_catalog.set_config('search_path', '', false);
CREATE SCHEMA postrider;
CREATE TABLE postrider.dead_letters (
    number bigint NOT NULL,
    relay text NOT NULL,
    era integer NOT NULL,
    lsn pg_lsn NOT NULL,
    ordinal bigint NOT NULL,
    lane uuid NOT NULL,
    event_id text NOT NULL,
    topic text NOT NULL,
    event_key text,
    event_type text,
    outbox text NOT NULL,
    committed_at timestamp with time zone NOT NULL,
    columns json NOT NULL,
    payload bytea,
    kind text NOT NULL,
    reason text NOT NULL,
    attempts integer DEFAULT 1 NOT NULL,
    stored_at timestamp with time zone DEFAULT now() NOT NULL,
    corrected_payload bytea,
    corrected_columns jsonb DEFAULT '{}'::jsonb NOT NULL,
    request text,
    requested_by text,
    revision integer DEFAULT 0 NOT NULL,
    closed_at timestamp with time zone,
    closed_as text,
    CONSTRAINT dead_letters_check CHECK (((closed_at IS NULL) = (closed_as IS NULL))),
    CONSTRAINT dead_letters_closed_as_check CHECK ((closed_as = ANY (ARRAY['replayed'::text, 'discarded'::text]))),
    CONSTRAINT dead_letters_request_check CHECK ((request = ANY (ARRAY['replay'::text, 'discard'::text])))
);
ALTER TABLE postrider.dead_letters ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME postrider.dead_letters_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE postrider.migrations (
    version integer NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE postrider.relays (
    name text NOT NULL,
    lineage text NOT NULL,
    era integer NOT NULL,
    leader bigint NOT NULL,
    writes bigint NOT NULL
);
CREATE TABLE postrider.resends (
    number bigint NOT NULL,
    relay text NOT NULL,
    outbox text NOT NULL,
    columns json NOT NULL,
    binary_payload boolean NOT NULL
);
ALTER TABLE postrider.resends ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME postrider.resends_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.items (
    id integer NOT NULL,
    body text
);
CREATE TABLE public.notes (
    id integer NOT NULL,
    body text
);
CREATE TABLE public.outbox (
    id uuid NOT NULL,
    aggregatetype character varying(255),
    aggregateid character varying(255),
    type character varying(255),
    payload jsonb,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    correlation_id text,
    headers jsonb
);
CREATE TABLE public.waiting_resends (
    number bigint NOT NULL,
    relay text NOT NULL,
    outbox text NOT NULL,
    columns json NOT NULL,
    binary_payload boolean NOT NULL
);
INSERT INTO postrider.dead_letters OVERRIDING SYSTEM VALUE VALUES (1, 'tables', 1, '0/194EC10', 0, '31b6e995-6222-1e31-ac2e-1ba2809a39a5', '000000000194EC10-000000000000', 'tables.public.notes', '1', 'create', 'public.notes', '2026-12-29 22:14:37.067+00', '{"id":"1","body":"xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx","postrider.change":"{\"version\":1,\"shape\":{\"database\":\"shop0077\",\"table\":{\"schema\":\"public\",\"name\":\"notes\"},\"columns\":[{\"name\":\"id\",\"not_null\":true,\"data_type\":{\"name\":\"int4\",\"modifier\":-1}},{\"name\":\"body\",\"not_null\":false,\"data_type\":{\"name\":\"text\",\"modifier\":-1}}],\"key\":[0]},\"operation\":\"create\",\"before\":null,\"after\":[\"\",\"\"],\"counterpart\":null,\"provenance\":{\"commit_time_us\":1798582477067942,\"xid\":732,\"lsn\":\"0/194E2D8\",\"last_commit_lsn\":null}}"}', NULL, 'record-refused', 'the record has 2605 bytes and tables.public.notes takes 2000; raise its max.message.bytes, or set up [large_payloads]', 1, '2026-12-29 22:14:37.18755+00', NULL, '{}', NULL, NULL, 0, NULL, NULL);
INSERT INTO postrider.dead_letters OVERRIDING SYSTEM VALUE VALUES (2, 'tables', 1, '0/194EC90', 0, '31b6e995-6222-1e31-ac2e-1ba2809a39a5', '000000000194EC90-000000000000', 'tables.public.notes', '1', 'update', 'public.notes', '2026-12-29 22:14:37.077+00', '{"id":"1","body":"held","postrider.change":"{\"version\":1,\"shape\":{\"database\":\"shop0077\",\"table\":{\"schema\":\"public\",\"name\":\"notes\"},\"columns\":[{\"name\":\"id\",\"not_null\":true,\"data_type\":{\"name\":\"int4\",\"modifier\":-1}},{\"name\":\"body\",\"not_null\":false,\"data_type\":{\"name\":\"text\",\"modifier\":-1}}],\"key\":[0]},\"operation\":\"update\",\"before\":null,\"after\":[\"\",\"\"],\"counterpart\":null,\"provenance\":{\"commit_time_us\":1798582477077650,\"xid\":733,\"lsn\":\"0/194EC40\",\"last_commit_lsn\":\"0/194EC40\"}}"}', NULL, 'held', 'an earlier event with its topic and key is a dead letter', 1, '2026-12-29 22:14:37.18755+00', NULL, '{}', NULL, NULL, 0, NULL, NULL);
INSERT INTO postrider.dead_letters OVERRIDING SYSTEM VALUE VALUES (3, 'tables', 1, '0/194FEAF', 68719476737, '31b6e995-6222-1e31-ac2e-1ba2809a39a5', '000000000194FEAF-001000000001', 'tables.public.notes', '1', 'read', 'public.notes', '2026-12-29 22:14:37.345+00', '{"id":"1","body":"held","postrider.change":"{\"version\":1,\"shape\":{\"database\":\"shop0077\",\"table\":{\"schema\":\"public\",\"name\":\"notes\"},\"columns\":[{\"name\":\"id\",\"not_null\":true,\"data_type\":{\"name\":\"int4\",\"modifier\":-1}},{\"name\":\"body\",\"not_null\":false,\"data_type\":{\"name\":\"text\",\"modifier\":-1}}],\"key\":[0]},\"operation\":{\"read\":\"incremental\"},\"before\":null,\"after\":[\"\",\"\"],\"counterpart\":null,\"provenance\":{\"commit_time_us\":1798582477345163,\"xid\":737,\"lsn\":\"0/194FEB0\",\"last_commit_lsn\":null}}"}', NULL, 'held', 'an earlier event with its topic and key is a dead letter', 1, '2026-12-29 22:14:37.348827+00', NULL, '{}', NULL, NULL, 0, NULL, NULL);
INSERT INTO postrider.migrations VALUES (1, '2026-12-29 22:14:36.403297+00');
INSERT INTO postrider.migrations VALUES (2, '2026-12-29 22:14:36.403297+00');
INSERT INTO postrider.relays VALUES ('tables', '940696082c8c6fa250a0b7a89bd06f30', 1, 2, 4);
INSERT INTO public.items VALUES (1, NULL);
INSERT INTO public.items VALUES (2, NULL);
INSERT INTO public.items VALUES (3, NULL);
INSERT INTO public.items VALUES (4, 'xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx');
INSERT INTO public.items VALUES (5, NULL);
INSERT INTO public.items VALUES (6, NULL);
INSERT INTO public.notes VALUES (2, 'resent');
INSERT INTO public.notes VALUES (1, 'held');
INSERT INTO public.waiting_resends VALUES (2, 'tables', 'public.notes', '{}', false);
SELECT pg_catalog.setval('postrider.dead_letters_number_seq', 3, true);
SELECT pg_catalog.setval('postrider.resends_number_seq', 2, true);
ALTER TABLE ONLY postrider.dead_letters
    ADD CONSTRAINT dead_letters_lsn_ordinal_era_relay_key UNIQUE (lsn, ordinal, era, relay);
ALTER TABLE ONLY postrider.dead_letters
    ADD CONSTRAINT dead_letters_pkey PRIMARY KEY (number);
ALTER TABLE ONLY postrider.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY postrider.relays
    ADD CONSTRAINT relays_pkey PRIMARY KEY (name);
ALTER TABLE ONLY postrider.resends
    ADD CONSTRAINT resends_pkey PRIMARY KEY (number);
ALTER TABLE ONLY public.items
    ADD CONSTRAINT items_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.notes
    ADD CONSTRAINT notes_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.outbox
    ADD CONSTRAINT outbox_pkey PRIMARY KEY (id);
CREATE INDEX dead_letters_event ON postrider.dead_letters USING hash (event_id);
CREATE INDEX dead_letters_open ON postrider.dead_letters USING btree (relay, lane, era, lsn, ordinal) WHERE (closed_at IS NULL);
CREATE INDEX dead_letters_requested ON postrider.dead_letters USING btree (relay, era, lsn, ordinal) WHERE (request IS NOT NULL);
CREATE PUBLICATION postrider_tables WITH (publish = 'insert', publish_via_partition_root = true);
CREATE PUBLICATION tables_postrider_tables WITH (publish = 'insert, update, delete, truncate', publish_via_partition_root = true);
ALTER PUBLICATION postrider_tables ADD TABLE ONLY postrider.resends;
ALTER PUBLICATION tables_postrider_tables ADD TABLE ONLY public.items;
ALTER PUBLICATION tables_postrider_tables ADD TABLE ONLY public.notes;
ALTER PUBLICATION postrider_tables ADD TABLE ONLY public.outbox;
