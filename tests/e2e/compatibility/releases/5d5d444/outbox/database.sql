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
INSERT INTO postrider.dead_letters OVERRIDING SYSTEM VALUE VALUES (1, 'outbox', 1, '0/19435C8', 0, 'a008de8e-c707-b1ae-4a4f-cbd0d9c8f100', '77dfdfa5-b98b-c6b5-912d-0272da8269fb', 'outbox.order', 'held', 'OrderCreated', 'public.outbox', '2026-12-29 22:14:33.385+00', '{"id":"77dfdfa5-b98b-c6b5-912d-0272da8269fb","aggregatetype":"order","aggregateid":"held","type":"OrderCreated","created_at":"2026-12-29 22:14:33.384486+00","correlation_id":null,"headers":null}', '\x7b226f726465725f6964223a202237376466646661352d623938622d633662352d393132642d303237326461383236396662222c2022637265617465645f6174223a2022323032362d30312d30325430333a30343a30355a222c2022637573746f6d65725f6964223a202268656c64222c2022616d6f756e745f63656e7473223a2022706c656e7479227d', 'misfit', '$.amount_cents: expected long, found a string (schema 1 of subject outbox.order-shop.OrderCreated)', 1, '2026-12-29 22:14:33.463786+00', NULL, '{}', NULL, NULL, 0, NULL, NULL);
INSERT INTO postrider.dead_letters OVERRIDING SYSTEM VALUE VALUES (2, 'outbox', 1, '0/19435C8', 1, 'a008de8e-c707-b1ae-4a4f-cbd0d9c8f100', 'b59e5c7c-304e-682f-631f-a4e69a834fc2', 'outbox.order', 'held', 'OrderCreated', 'public.outbox', '2026-12-29 22:14:33.385+00', '{"id":"b59e5c7c-304e-682f-631f-a4e69a834fc2","aggregatetype":"order","aggregateid":"held","type":"OrderCreated","created_at":"2026-12-29 22:14:33.384486+00","correlation_id":null,"headers":null}', '\x7b226f726465725f6964223a202262353965356337632d333034652d363832662d363331662d613465363961383334666332222c2022637265617465645f6174223a2022323032362d30312d30325430333a30343a30355a222c2022637573746f6d65725f6964223a202268656c64222c2022616d6f756e745f63656e7473223a20313939307d', 'held', 'an earlier event with its topic and key is a dead letter', 1, '2026-12-29 22:14:33.463786+00', NULL, '{}', NULL, NULL, 0, NULL, NULL);
INSERT INTO postrider.migrations VALUES (1, '2026-12-29 22:14:32.141033+00');
INSERT INTO postrider.migrations VALUES (2, '2026-12-29 22:14:32.141033+00');
INSERT INTO postrider.relays VALUES ('outbox', '62583a462262e6ae92272f74e86ffd3e', 1, 1, 1);
INSERT INTO public.outbox VALUES ('77dfdfa5-b98b-c6b5-912d-0272da8269fb', 'order', 'held', 'OrderCreated', '{"order_id": "77dfdfa5-b98b-c6b5-912d-0272da8269fb", "created_at": "2026-01-02T03:04:05Z", "customer_id": "held", "amount_cents": "plenty"}', '2026-12-29 22:14:33.384486+00', NULL, NULL);
INSERT INTO public.outbox VALUES ('b59e5c7c-304e-682f-631f-a4e69a834fc2', 'order', 'held', 'OrderCreated', '{"order_id": "b59e5c7c-304e-682f-631f-a4e69a834fc2", "created_at": "2026-01-02T03:04:05Z", "customer_id": "held", "amount_cents": 1990}', '2026-12-29 22:14:33.384486+00', NULL, NULL);
INSERT INTO public.outbox VALUES ('3c4cb548-8ad8-7104-d581-cd82e0104dbf', 'order', 'resent', 'OrderCreated', '{"order_id": "3c4cb548-8ad8-7104-d581-cd82e0104dbf", "created_at": "2026-01-02T03:04:05Z", "customer_id": "resent", "amount_cents": 1990}', '2026-12-29 22:14:33.384486+00', NULL, NULL);
INSERT INTO public.waiting_resends VALUES (2, 'outbox', 'public.outbox', '{"id" : "3c4cb548-8ad8-7104-d581-cd82e0104dbf", "aggregatetype" : "order", "aggregateid" : "resent", "type" : "OrderCreated", "payload" : "{\"order_id\": \"3c4cb548-8ad8-7104-d581-cd82e0104dbf\", \"created_at\": \"2026-01-02T03:04:05Z\", \"customer_id\": \"resent\", \"amount_cents\": 1990}", "created_at" : "2026-12-29 22:14:33.384486+00", "correlation_id" : null, "headers" : null, "postrider.resent" : "2026-12-29T22:14:33.869107Z"}', false);
SELECT pg_catalog.setval('postrider.dead_letters_number_seq', 2, true);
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
ALTER TABLE ONLY public.outbox
    ADD CONSTRAINT outbox_pkey PRIMARY KEY (id);
CREATE INDEX dead_letters_event ON postrider.dead_letters USING hash (event_id);
CREATE INDEX dead_letters_open ON postrider.dead_letters USING btree (relay, lane, era, lsn, ordinal) WHERE (closed_at IS NULL);
CREATE INDEX dead_letters_requested ON postrider.dead_letters USING btree (relay, era, lsn, ordinal) WHERE (request IS NOT NULL);
CREATE PUBLICATION postrider_outbox WITH (publish = 'insert', publish_via_partition_root = true);
ALTER PUBLICATION postrider_outbox ADD TABLE ONLY postrider.resends;
ALTER PUBLICATION postrider_outbox ADD TABLE ONLY public.outbox;
