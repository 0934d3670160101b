-- A psql script that writes one sample order a second, for docker-compose.yml.
\set ON_ERROR_STOP on
WITH placed AS (
    SELECT gen_random_uuid() AS order_id,
           'customer-' || (random() * 20)::int AS customer_id,
           500 + (random() * 20000)::int AS amount_cents,
           now() AS created_at
)
INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
SELECT 'order', order_id, 'OrderCreated', to_json(placed) FROM placed
\watch 1
