INSERT INTO numbers VALUES
    (1, true, -32768, 9007199254740993, 4000000000, 1.1, 1e21, -12.34, 128, -1e45, 123.4500,
     -1234.56, '1', '100000011', '0101', '1111000011'),
    (2, false, 0, -9223372036854775808, 0, 'NaN', 'Infinity', 'NaN', 0, 1e-10, 'NaN',
     0, '0', '000000000', '', '0'),
    (3, NULL, NULL, NULL, NULL, '-Infinity', '-0', 1.28, -128, 0, 'Infinity',
     92233720368547758.07, NULL, '000000001', NULL, '10000000');
INSERT INTO numbers (id, single, wide, fixed, free, cash) VALUES
    (4, 1e7, 0.0001, -1.28, '-Infinity', -0.05), (5, 1.4e-45, 4.9e-324, 0, 0.000, 1000000),
    (6, 0.001, 9999999, NULL, 1e50, NULL), (7, 3.4028235e38, 1234567.125, NULL, -0.00000001, NULL),
    (8, 100, 0.00123, NULL, 100, NULL), (9, NULL, NULL, NULL, NULL, NULL);

INSERT INTO strings VALUES (
    1, E'a"\\\n\r\t\x01\x1f\x7f/é\u2028😀\b\f, and more than sixteen plain letters "at last"', 'v',
    'c', 'q', 'Ci', '10.0.0.1/8', '10.0.0.0/8', '08:00:2b:01:02:03', '08:00:2b:01:02:03:04:05',
    '0-393-04002-X', '[1,5)', 'empty', '[1.5,2]', '[2020-01-01,2020-01-02)',
    '[2020-01-01 00:00+02,)', '[2020-01-01,2020-02-01)', '7b0c0000-0000-4000-8000-000000000001',
    '{"a":  1}', '{"a":1}', 'a=>1, "b\"c"=>NULL, zz=>"é😀", k1=>"x\\", aaa=>"NULL", ""=>""', '<a/>',
    'a,b', '\x00fffe', '(1.5,-2e30)', 'a.b', 'a b'
);
INSERT INTO strings (id, plain, pairs, blob) VALUES (2, '', '', ''), (3, NULL, NULL, NULL);
INSERT INTO strings (id, pairs, blob)
SELECT size, hstore(array_agg('key' || n), array_agg(n::text)), repeat('?>', size * 10)::bytea
FROM unnest('{12,13,24,25,70}'::int[]) size, generate_series(1, size) n GROUP BY size ORDER BY size;

INSERT INTO times VALUES (
    1, '2026-03-01', '01:02:03', '01:02:03.25', '01:02:03.000001', '2026-03-01 12:30:00',
    '2026-03-01 12:30:00.25', '2026-03-01 12:30:00.2501', '2026-03-01 12:30:00.25',
    '2026-03-01 12:30:00+00', '2026-03-01 12:30:00.2+00', '2026-03-01 12:30:00.25-03',
    '01:02:03.25+05:30', '01:02:03.2+02', '1 year 2 mons 3 days 04:05:06.789'
);
INSERT INTO times (id, day, time6, stamp6, zoned6, clock, length) VALUES
    (2, 'infinity', '24:00:00', 'infinity', 'infinity', '24:00:00+00', '-1 year -2 mons 3 days -04:05:06.5'),
    (3, '-infinity', '00:00', '-infinity', '-infinity', '00:00+14', '0'),
    (4, '0044-03-15 BC', NULL, '0044-03-15 12:00:00.5 BC', '0044-03-15 12:00:00.5+00 BC', '23:00-05', '-0.000001 sec'),
    (5, '12345-01-01', NULL, '12345-01-01 00:00', '12345-01-01 00:00+00', '12:00+00', '100000 hours 0.1 sec'),
    (6, '1500-01-01', NULL, '1500-01-01 00:00:00.000001', '1500-01-01 00:00+00', '12:00:00.00001+00', '178000000 years'),
    (7, '2000-02-29', '23:59:59.999999', '1969-12-31 23:59:59.9995', '2026-03-01 12:30+00', NULL, '1.000001 sec'),
    (8, '0001-01-01 BC', NULL, '294276-12-31 23:59:59', '0001-01-01 00:00+00 BC', NULL, '25 years 7.123457 sec');
INSERT INTO times (id, time3, stamp3)
SELECT id + 10, time6, stamp6 FROM times WHERE id BETWEEN 2 AND 6 ORDER BY id;

INSERT INTO others VALUES
    (1, 5, 1.5, 2.5, 'ok', '2026-03-01 12:30:00.25', '{1,2}', '10110', (1, 'x y'), '0/1', '{[1,2)}', '[1,2.5)');
INSERT INTO others (id) VALUES (2);

INSERT INTO arrays VALUES (
    1, '{t,f,NULL}', '{1,-2}', '{1,NULL}', '{1}', '{5}', '{1.1,NaN}', '{1e10}',
    '{a,"b c","NULL",NULL,"q\"\\","","{,}"}', '{a}', '{a}', '{A}', '{192.0.2.1}', '{10.0.0.0/8}',
    '{08:00:2b:01:02:03}', '{"[1,2)"}', '{"[2020-01-01 00:00+00,2020-01-02 00:00+00)"}',
    '{7b0c0000-0000-4000-8000-000000000001,NULL}', ARRAY['{"a": 1}'::json], ARRAY['{"a":1}'::jsonb],
    '{ok,"a,b"}', ARRAY['\x01ff'::bytea], '{1.5,NULL}', '{1.50,100}', '{2026-03-01,NULL,infinity}',
    '{01:02:03.25}', '{01:02:03.250001}', '{2026-03-01 12:30:00.25}',
    '{2026-03-01 12:30:00.250001,infinity,-infinity}', '{2026-03-01 12:30:00.25+00,infinity}',
    '{2026-03-01 12:30:00.2+00}', '{01:02:03.25+02}', '{a.b}', ARRAY['a=>1'::hstore], '{1}',
    ARRAY['<a/>'::xml], '{1.5}', '{1 day}', '{"(1,2)"}'
);
INSERT INTO arrays (id, ints, plain) VALUES
    (2, '{}', '{}'), (3, ARRAY(SELECT generate_series(1, 100)), NULL);

INSERT INTO required VALUES (
    1, true, '1', '100000011', 1, 2, 1.5, 2.5, 'é', '7b0c0000-0000-4000-8000-000000000001', '[1]',
    'a=>1', '<a/>', 'ok', 'a', -12.34, 1.5, 3, '2020-01-01', '01:00', '01:00', '2020-01-01',
    '2020-01-01', '2020-01-01 00:00+00', '01:00+00', '1 day', '(1,1)', '{1,NULL}', '[1,2)', 'c'
);

INSERT INTO defaults DEFAULT VALUES;
INSERT INTO defaults (yes, ints, fixed, plain, token, feeling, zoned3, list)
VALUES (NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);

INSERT INTO "Odd-Keys" VALUES (
    'x "y" \', 0.00000012, '\x0102', '2020-01-01 01:02:03.5', 1e10, 2.50,
    '7b0c0000-0000-4000-8000-000000000001', '2020-01-01', '01:02:03', true, 1
);
INSERT INTO keyless VALUES (1, 'a'), (2, NULL);

INSERT INTO toasted
SELECT 1, 1, long, to_jsonb(long), long::xml, hstore('a', long), long, ARRAY[long],
    array_fill(1, '{900}'), array_fill(1::int8, '{900}'), array_fill(md5('')::uuid, '{200}'),
    ARRAY[to_jsonb(long)]
FROM repeat('x', 3000) long;
INSERT INTO toasted_by_mode
SELECT 1, 1, long::bytea, ARRAY[long::bytea], array_fill('2020-01-01'::date, '{900}')
FROM repeat('x', 3000) long;
