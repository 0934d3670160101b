-- A column of every type that Debezium and the relay write alike.
CREATE EXTENSION hstore;
CREATE EXTENSION citext;
CREATE EXTENSION ltree;
CREATE EXTENSION isn;
CREATE TYPE mood AS ENUM ('sad', 'ok', 'a,b', 'happy');
CREATE TYPE pair AS (a int, b text);
CREATE TYPE span AS RANGE (subtype = float8);
CREATE DOMAIN positive AS int CHECK (VALUE > 0);
CREATE DOMAIN price AS numeric(10, 2);
CREATE DOMAIN net_price AS price;
CREATE DOMAIN temper AS mood;
CREATE DOMAIN instant AS timestamp(3);
CREATE DOMAIN code AS varchar(10) NOT NULL DEFAULT 'x';
CREATE DOMAIN scores AS int[];
CREATE DOMAIN flags AS bit(5);

CREATE TABLE numbers (
    id int PRIMARY KEY, yes bool, small int2, big int8, object oid, single float4, wide float8,
    fixed numeric(12, 2), whole numeric(5), huge numeric(60, 10), free numeric, cash money,
    one_bit bit(1), bits bit(9), some_bits varbit(20), any_bits varbit
);
CREATE TABLE strings (
    id int PRIMARY KEY, plain text, limited varchar(5), padded char(4), letter "char",
    caseless citext, host inet, network cidr, mac macaddr, mac8 macaddr8, book isbn,
    ints int4range, longs int8range, decimals numrange, stamps tsrange, zoned tstzrange,
    days daterange, token uuid, verbatim json, tidy jsonb, pairs hstore, markup xml, feeling mood,
    blob bytea, place point, path ltree, words tsvector
);
CREATE TABLE times (
    id int PRIMARY KEY, day date, time0 time(0), time3 time(3), time6 time, stamp0 timestamp(0),
    stamp3 timestamp(3), stamp4 timestamp(4), stamp6 timestamp, zoned0 timestamptz(0),
    zoned3 timestamptz(3), zoned6 timestamptz, clock timetz, clock2 timetz(2), length interval
);
CREATE TABLE others (
    id int PRIMARY KEY, count positive, gross price, net net_price, feeling temper, at instant,
    list scores, flags flags, composite pair, position pg_lsn, ranges int4multirange, span span
);
CREATE TABLE arrays (
    id int PRIMARY KEY, yes bool[], small int2[], ints int4[], big int8[], object oid[],
    single float4[], wide float8[], plain text[], limited varchar(5)[], padded char(3)[],
    caseless citext[], host inet[], network cidr[], mac macaddr[], ranges int4range[],
    zoned_ranges tstzrange[], token uuid[], verbatim json[], tidy jsonb[], feeling mood[],
    blob bytea[], fixed numeric(12, 2)[], free numeric[], day date[], time3 time(3)[],
    time6 time[], stamp3 timestamp(3)[], stamp6 timestamp[], zoned6 timestamptz[],
    zoned3 timestamptz(3)[], clock timetz[], path ltree[], pairs hstore[], counts positive[],
    markup xml[], cash money[], length interval[], place point[]
);
CREATE TABLE required (
    id int PRIMARY KEY, yes bool NOT NULL, one_bit bit(1) NOT NULL, bits bit(9) NOT NULL,
    small int2 NOT NULL, big int8 NOT NULL, single float4 NOT NULL, wide float8 NOT NULL,
    plain text NOT NULL, token uuid NOT NULL, tidy jsonb NOT NULL, pairs hstore NOT NULL,
    markup xml NOT NULL, feeling mood NOT NULL, blob bytea NOT NULL, fixed numeric(12, 2) NOT NULL,
    free numeric NOT NULL, cash money NOT NULL, day date NOT NULL, time3 time(3) NOT NULL,
    time6 time NOT NULL, stamp3 timestamp(3) NOT NULL, stamp6 timestamp NOT NULL,
    zoned6 timestamptz NOT NULL, clock timetz NOT NULL, length interval NOT NULL,
    place point NOT NULL, list int[] NOT NULL, ints int4range NOT NULL, label code
);
CREATE TABLE defaults (
    id serial PRIMARY KEY, yes bool DEFAULT true, no bool NOT NULL DEFAULT false,
    chance bool DEFAULT (random() > 2), small int2 DEFAULT -3, ints int DEFAULT 42,
    big int8 DEFAULT 5000000000, cast_big int8 DEFAULT 0::bigint, sum int DEFAULT 1 + 2,
    called int DEFAULT abs(-1), counter bigserial, identity int GENERATED ALWAYS AS IDENTITY,
    single float4 DEFAULT 1.5, wide float8 NOT NULL DEFAULT -2.5e10, whole_wide float8 DEFAULT 0,
    fixed numeric(6, 2) DEFAULT 1.5, debt numeric(6, 2) NOT NULL DEFAULT -1.5,
    nothing numeric(6, 2) DEFAULT 0, cast_fixed numeric(6, 2) DEFAULT 0::numeric,
    rounded numeric(6, 2) DEFAULT round(1.234, 2), free numeric DEFAULT 2.50, cash money DEFAULT 1,
    plain text DEFAULT 'it''s', empty varchar(9) NOT NULL DEFAULT '', padded char(3) DEFAULT 'c',
    digest text DEFAULT md5('a'), who text DEFAULT current_user, joined text DEFAULT 'a' || 'b',
    absent varchar(3) DEFAULT NULL, token uuid DEFAULT gen_random_uuid(),
    known uuid DEFAULT '7b0c0000-0000-4000-8000-000000000001', tidy jsonb NOT NULL DEFAULT '[]',
    verbatim json DEFAULT '{"a":1}', built jsonb DEFAULT jsonb_build_object('a', 1),
    markup xml DEFAULT '<a/>', feeling mood DEFAULT 'ok', blob bytea DEFAULT '\x01',
    one_bit bit(1) DEFAULT '1', bits bit(5) DEFAULT '10101', day date DEFAULT '2020-01-02',
    today date DEFAULT current_date, tomorrow date DEFAULT current_date + 1,
    time6 time DEFAULT '01:02:03', local time DEFAULT localtime,
    stamp6 timestamp DEFAULT '2020-01-02 03:04:05', created timestamp DEFAULT now(),
    utc timestamp DEFAULT (now() AT TIME ZONE 'utc'),
    stamp3 timestamp(3) NOT NULL DEFAULT current_timestamp(3),
    zoned6 timestamptz NOT NULL DEFAULT current_timestamp, zoned3 timestamptz(3) DEFAULT now(),
    expires timestamptz DEFAULT now() + interval '1 day',
    fixed_zoned timestamptz DEFAULT '2020-01-02 03:04:05+02', clock timetz DEFAULT '01:02:03+00',
    length interval DEFAULT '1 hour', list int[] DEFAULT '{1}', tags text[] NOT NULL DEFAULT '{}',
    count positive DEFAULT 3, host inet DEFAULT '192.0.2.1', caseless citext DEFAULT 'Q',
    pairs hstore DEFAULT 'a=>1', object oid DEFAULT 5
);
CREATE TABLE "Odd-Keys" (
    "the name" text, fixed numeric(10, 8), blob bytea, stamp6 timestamp, wide float8, free numeric,
    token uuid, day date, time6 time, yes bool, "1é" int,
    PRIMARY KEY (fixed, "the name", blob, stamp6, wide, free, token, day, time6, yes)
);
CREATE TABLE keyless (number int, plain text);
ALTER TABLE keyless REPLICA IDENTITY FULL;

CREATE TABLE toasted (
    id int PRIMARY KEY, version int, plain text, tidy jsonb, markup xml, pairs hstore,
    caseless citext, tags text[], ints int[], big int8[], token uuid[], documents jsonb[]
);
-- Debezium has a placeholder for these only in its default modes.
CREATE TABLE toasted_by_mode (id int PRIMARY KEY, version int, blob bytea, blobs bytea[], day date[]);
DO $$
DECLARE wide record;
BEGIN
    FOR wide IN SELECT attrelid::regclass AS name, attname FROM pg_attribute
        WHERE attrelid IN ('toasted'::regclass, 'toasted_by_mode'::regclass) AND attlen = -1
    LOOP
        EXECUTE format('ALTER TABLE %s ALTER %I SET STORAGE EXTERNAL', wide.name, wide.attname);
    END LOOP;
END $$;
