-- Writes an event to the WAL, for an outbox without a table. Call it in the same transaction as the
-- change it announces. It returns the event's id.
CREATE OR REPLACE FUNCTION public.emit_event(
    aggregatetype  text,
    aggregateid    text,
    type           text,
    -- NULL gives a tombstone.
    payload        json,
    correlation_id text DEFAULT NULL,
    -- Each member becomes a header.
    headers        json DEFAULT NULL,
    id             uuid DEFAULT gen_random_uuid(),
    -- The outbox's message_prefix.
    prefix         text DEFAULT 'outbox'
) RETURNS uuid LANGUAGE plpgsql SET search_path = pg_catalog AS $$
BEGIN
    -- With a NULL prefix PostgreSQL would write nothing, and not say so.
    IF num_nulls(aggregatetype, id, prefix) > 0 THEN
        RAISE null_value_not_allowed USING MESSAGE =
            'emit_event needs an aggregatetype, an id and a prefix';
    END IF;
    IF json_typeof(headers) <> 'object' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the headers of an event are a JSON object';
    END IF;
    -- A string in a message holds the payload's text, and null stands for NULL.
    IF payload::text ~ '^\s*["n]' THEN
        payload := to_json(payload::text);
    END IF;
    -- PostgreSQL sends a message's bytes as they are, whatever the database's encoding.
    PERFORM pg_logical_emit_message(true, prefix, convert_to(json_build_object(
        'id', id, 'aggregatetype', aggregatetype, 'aggregateid', aggregateid, 'type', type,
        'payload', payload, 'correlation_id', correlation_id, 'headers', headers)::text, 'UTF8'));
    RETURN id;
END $$;
