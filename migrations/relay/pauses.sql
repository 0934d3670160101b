-- A row here stops a relay from publishing.
CREATE TABLE IF NOT EXISTS relay_pauses (
    relay     text PRIMARY KEY,
    version   integer NOT NULL DEFAULT 1,
    paused_at timestamptz NOT NULL DEFAULT now(),
    paused_by text NOT NULL DEFAULT current_user,
    reason    text
);
-- A relay must see its pause whichever role asked for it.
GRANT SELECT ON relay_pauses TO PUBLIC;
