//! Every configuration key, with its default and its meaning. The loader accepts only these, and
//! docs/reference/keys.md is written from them.

macro_rules! keys {
    ($($title:literal { $($(#[doc = $meaning:literal])+ $($name:literal)|+ $(= $default:literal)?;)+ })+) => {
        /// A key that ends in `.*` is a map. The `encoding` keys may also appear inside an outbox.
        pub const KEYS: &[&str] = &[$($($($name,)+)+)+];

        #[cfg(test)]
        pub const SECTIONS: &[(&str, &[Entry])] = &[$(($title, &[$(Entry {
            names: &[$($name),+],
            default: concat!($($default)?),
            meaning: concat!($($meaning),+),
        }),+])),+];
    };
}

/// Keys that are described together.
#[cfg(test)]
pub struct Entry {
    pub names: &'static [&'static str],
    /// Empty if there is none. A value that is the default as it stands is in backquotes.
    pub default: &'static str,
    pub meaning: &'static str,
}

keys! {
    "The relay" {
        /// The relay's identity, unique on its Kafka cluster. Processes that share it are one
        /// relay. Up to 53 lower-case letters, digits, `-` and `_`.
        "name" = "required";
        /// Or `exactly-once`, for `read_committed` consumers.
        "delivery" = "`at-least-once`";
        /// How long a stop may take to drain.
        "shutdown_timeout" = "`10s`";
    }
    "PostgreSQL" {
        /// A [libpq URL](logins.md#postgresql), or `keyword=value` pairs.
        "postgres.url" | "postgres.url_file" = "required";
        /// The standby to [stream and take snapshots from](../guides/replica.md).
        "postgres.replica_url" | "postgres.replica_url_file";
        /// Or `rds-iam`, for [AWS IAM](platforms.md#aws-iam).
        "postgres.auth" = "`password`";
        /// Overrides the URL's password, and needs no escaping.
        "postgres.password" | "postgres.password_file";
        /// An existing slot is adopted where it stands.
        "postgres.slot" = "`postrider_<name>`, with `_` for `-`";
        /// For outboxes and resends. An existing one is adopted. Under the default name, the relay
        /// adds new outboxes to it.
        "postgres.publication" = "`postrider_<name>`, likewise";
        /// Where the relay's own tables are.
        "postgres.schema" = "`postrider`";
        /// With `false`, what is missing in PostgreSQL is an error that gives the SQL.
        "postgres.create" = "`true`";
        /// How long either side may stay silent before the other drops the connection. At least
        /// `2s`.
        "postgres.timeout" = "`10s`";
    }
    "Outboxes" {
        /// A name, or a [pattern](outboxes.md#a-pattern-of-tables). With `[tables]`, there is an
        /// outbox only if the file has `[outbox]`.
        "outbox.table" = "`public.outbox`";
        /// In place of a table: the prefix of [logical messages](messages.md), or a pattern.
        "outbox.message_prefix";
        /// `{column}` stands for that column's value.
        "outbox.topic" = "`outbox.event.{aggregatetype}`";
        /// Rewrite the value of the one column in `topic`, if it has at most 64 KiB and the pattern
        /// matches all of it. Java's syntax (`$1`, `${name}`), without look-around,
        /// back-references, possessive quantifiers and Unicode classes.
        "outbox.topic_pattern" | "outbox.topic_replacement";
        /// Sent as the header `id`. With `false`, the id is a UUID derived from the event's
        /// position.
        "outbox.columns.id" = "`id`";
        /// `false`, or NULL in a row, gives no key and so no order.
        "outbox.columns.key" = "`aggregateid`";
        /// Chooses the schema. With `false`, the topic does.
        "outbox.columns.type" = "`type`";
        /// `json`, `jsonb`, `text` or `bytea`.
        "outbox.columns.payload" = "`payload`";
        /// A JSON object; each member becomes a header.
        "outbox.columns.headers" = "`headers`, if it exists";
        /// For retention, time filters, and the order of the rows that exist at the first start.
        "outbox.columns.created_at" = "`created_at`, if it exists";
        /// The record's timestamp; otherwise the commit time.
        "outbox.columns.timestamp";
        /// The version in the registry that a row was written for.
        "outbox.columns.schema_version";
        /// The record's partition; with NULL, the key chooses. A key keeps its order only within
        /// one partition.
        "outbox.columns.partition";
        /// If it exists: Java properties of up to 64 KiB, whose `traceparent`, `tracestate` and
        /// `baggage` become headers.
        "outbox.columns.trace_context";
        /// A further name for a column or a member, as `{name}` in `topic`.
        "outbox.columns.*";
        /// A [row filter](outboxes.md#row-filters) in SQL, on PostgreSQL 15 and later.
        "outbox.where";
        /// A list of `"column"` or `"column:header"`. The names `id` and `postrider.*` are taken.
        "outbox.headers" = "those of `type`, `correlation_id`, `traceparent`, `tracestate` that exist";
        /// Headers for every record.
        "outbox.constant_headers.*";
        /// Or `rfc3339`, in UTC, for the timestamp columns in `headers`. `infinity` is then a bad
        /// event.
        "outbox.header_times" = "`postgres`";
        /// `text` or `json`, for `payload` and any columns. The value becomes [a JSON
        /// object](outboxes.md#wrapping-the-payload) of them.
        "outbox.wrap.*";
        /// `binary` or `structured`: each record is a [CloudEvent](outboxes.md#cloudevents).
        "outbox.cloudevents";
        /// The events' `source`.
        "outbox.cloudevents_source" = "`/` and the relay's name";
        /// `ignore` lets the table lack the columns in `headers`, `envelope` and
        /// `columns.partition`.
        "outbox.missing_columns" = "`reject`";
        /// A payload that is NULL or blank text gives a tombstone, in any style.
        "outbox.tombstone_on_empty" = "`false`";
        /// `publish` or `skip`. Required if the table has rows when the slot is created. `publish`
        /// also covers an outbox that is added later, and a slot that nobody has read. If it is set
        /// after newer events were published, the relay warns, and `audit --repair` sends the rows.
        "outbox.existing_rows";
        /// The age, such as `"7d"`, at which [published rows are removed](outboxes.md#retention).
        /// It needs the `created_at` column.
        "outbox.retention" = "`off`";
        /// `debezium` gives [the records of its event router](schemas.md#debeziums-style). The keys
        /// below need it.
        "outbox.style" = "`plain`";
        /// A list of `"column"` or `"column:field"`. The value becomes a structure of `payload` and
        /// these.
        "outbox.envelope";
        /// The envelope's schema is named `<prefix>.<schema>.<table>.<value of the topic's
        /// column>.Value`.
        "outbox.schema_prefix" = "the relay's name";
        /// Reads a text payload as JSON, where it would travel as a string.
        "outbox.expand" = "`false`";
        /// Members that expansion would leave out: any of `nulls`, `empty-arrays`, and
        /// `message-nulls` for a message's own.
        "outbox.expand_keeps";
        /// Choose the columns' [types](table-records.md), like the keys of these names in
        /// `[tables]`.
        "outbox.decimals"
        | "outbox.times"
        | "outbox.binary"
        | "outbox.intervals"
        | "outbox.hstore" = "as for tables";
    }
    "Tables" {
        /// The tables whose changes are published, by name or pattern. The other keys need it.
        "tables.include";
        /// Tables that `include` would choose, and that are [left out](tables.md#exclusions).
        "tables.exclude";
        /// As `schema.table.column`. With `include_columns`, a table has only those. A record's key
        /// keeps all of its own.
        "tables.include_columns" | "tables.exclude_columns" = "all, none";
        /// It may be the same as `postgres.publication`.
        "tables.publication" = "`tables_<postgres.slot>`";
        /// A pattern chooses only tables that `tables.publication` has. Before you take a table out
        /// of that, add it to `tables.exclude`.
        "tables.only_in_publication" = "`false`";
        /// A topic is `<prefix>.<schema>.<table>`, with `_` for a character that no topic may have.
        "tables.topic_prefix" = "`name`";
        /// `publish` takes a snapshot, and `skip` does not. `takeover` takes none at a first start
        /// on a slot that another reader has used, and is otherwise `publish`.
        "tables.existing_rows" = "`publish`";
        /// Up to 16 further connections that read the first snapshot of each large table with a
        /// key, in order.
        "tables.snapshot_readers" = "`1`";
        /// Or `row`: the new row alone, as a [flat record](rules.md#flat-records). `after` is that
        /// with an optional schema, and a null for a delete.
        "tables.record" = "`envelope`";
        /// For a flat record: `tombstone`, `mark` or `null`.
        "tables.deletes" = "a tombstone";
        /// Whether a tombstone follows a delete. If the delete is itself the tombstone, `false`
        /// publishes nothing for it.
        "tables.tombstones" = "`true`, unless deletes are marked";
        /// [Metadata](rules.md#flat-records) to add to each value, and as headers.
        "tables.fields" | "tables.headers";
        /// Or `reread`: a large value that an update did not touch is read from the table.
        "tables.unchanged_values" = "`placeholder`";
        /// Adds [transaction metadata](rules.md#transactions), and BEGIN and END records.
        "tables.transaction_metadata" = "`false`";
        /// Where those go.
        "tables.transaction_topic" = "the topic prefix and `.transaction`";
        /// The secret for [masks that hash](rules.md#masks).
        "tables.mask_key" | "tables.mask_key_file";
        /// Whether a truncate is published. It needs the envelope.
        "tables.truncates" = "`false`";
        /// Or `suspend`, so that [a table in trouble](tables.md#tables-in-trouble) stops nothing
        /// else. Recommended beside an outbox.
        "tables.on_trouble" = "`block`";
        /// Or `remove`, for [the keys that a migration leaves](tables.md#stale-keys).
        "tables.stale_keys" = "`report`";
        /// `unicode` writes a character that no topic may have, and `_` itself, as its code: `用` is
        /// `_u7528`.
        "tables.topic_names" = "`underscore`";
    }
    "Table records" {
        /// Or `json`, or `json-with-schema`, in which each record has its Kafka Connect schema.
        "tables.format" = "`avro`";
        /// Or `text`, which is `Struct{id=1}`.
        "tables.key_format" = "as `tables.format`";
        /// Or `string` or `double`, for `numeric` and `money`.
        "tables.decimals" = "`precise`";
        /// Or `adaptive-time-microseconds`, `microseconds`, `nanoseconds`, `connect` or `iso`.
        "tables.times" = "`adaptive`";
        /// Or `string`.
        "tables.intervals" = "`microseconds`";
        /// Or a string: `base64`, `base64-url` or `hex`.
        "tables.binary" = "`bytes`";
        /// Or `map`.
        "tables.hstore" = "`json`";
        /// Or `text`, which is PostgreSQL's own, with dimensions and bounds.
        "tables.arrays" = "`list`";
        /// Or `bytes`, which are those of the text, or `omit`, which leaves such columns out.
        "tables.unknown_types" = "`text`";
        /// Or `debezium`: PostGIS's and pgvector's values get [Debezium's
        /// types](table-records.md#postgis-and-pgvector).
        "tables.extension_types" = "`text`";
        /// Stands for a large value that an update did not touch.
        "tables.unavailable_value" = "`__debezium_unavailable_value`";
        /// Writes a NULL as its column's default, as Kafka Connect's converters do.
        "tables.replace_nulls" = "`false`";
        /// Follows Debezium even [where it loses part of a
        /// value](table-records.md#debeziums-quirks).
        "tables.debezium_quirks" = "`false`";
        /// `avro` makes the names legal for Avro in the other formats too. `avro-unicode` does so
        /// with `_u` and the code of each forbidden character and of `_`, which keeps names apart.
        "tables.schema_names" | "tables.field_names" = "`verbatim`";
        /// The release, from 1.5 on, whose envelope the records have. `ts_us` and `ts_ns` came in
        /// 2.6, and `source.origin` in 3.5.
        "tables.debezium_version" = "`3.7`";
    }
    "Rules" {
        /// The rule's tables, written as in `tables.include`.
        "tables.rules.match" | "tables.rules.except" = "`match` is required";
        /// Whether the rule may match no table, and name columns and fields that a table lacks.
        "tables.rules.optional" = "off";
        /// A [topic](rules.md#topics), with `{database}`, `{schema}` and `{table}`.
        "tables.rules.topic";
        /// Rewrite the topic so far, if the pattern matches all of it.
        "tables.rules.topic_pattern" | "tables.rules.topic_replacement";
        /// The column whose text is a record's topic, unless it is blank.
        "tables.rules.topic_column";
        /// Says that the keys of the tables in this topic never collide, so that they need no
        /// `table_field`.
        "tables.rules.unique_keys" = "off";
        /// Which of `key` and `value` have their schemas named after this rule's topic, or `false`.
        "tables.rules.rename_schemas" = "both";
        /// A PostgreSQL [row filter](rules.md#filters).
        "tables.rules.where";
        /// For a column, its [mask](rules.md#masks).
        "tables.rules.mask.*";
        /// For a column, its field's name in the key and in the row.
        "tables.rules.rename.*";
        /// The same, for the rule's tables.
        "tables.rules.record"
        | "tables.rules.deletes"
        | "tables.rules.tombstones"
        | "tables.rules.fields"
        | "tables.rules.headers"
        | "tables.rules.unchanged_values"
        | "tables.rules.replace_nulls" = "as in `[tables]`";
        /// The columns that records are keyed by. They must be in the replica identity.
        "tables.rules.key.columns" = "the table's key";
        /// As Kafka Connect's `ValueToKey`: the key's schema has no name, and a change of those
        /// columns is a plain update.
        "tables.rules.key.from_value" = "off";
        /// Texts or topics to add to each key, written as in `tables.fields`.
        "tables.rules.key.fields";
        /// The key's field that tells them apart.
        "tables.rules.key.table_field" = "`__table`, where tables share the topic";
        /// Rewrite that field's value.
        "tables.rules.key.table_pattern" | "tables.rules.key.table_replacement";
        /// Top-level fields to keep or to drop. In an envelope these are `before`, `source` and so
        /// on.
        "tables.rules.key.keep"
        | "tables.rules.key.drop"
        | "tables.rules.value.keep"
        | "tables.rules.value.drop" = "all, none";
        /// For a top-level field, its new name.
        "tables.rules.key.rename.*" | "tables.rules.value.rename.*";
        /// For a field, `int8` to `int64`, `float32`, `float64`, `boolean` or `string`.
        "tables.rules.key.cast.*" | "tables.rules.value.cast.*";
        /// The field that takes the place of the whole key or value.
        "tables.rules.key.extract" | "tables.rules.value.extract";
    }
    "Kafka" {
        /// `host:port`, with commas or as a list.
        "kafka.brokers" = "required";
        /// The login is in `kafka.properties`. Or `msk-iam`, for [AWS IAM](platforms.md#aws-iam).
        "kafka.auth" = "`properties`";
        /// Passed to librdkafka. Each may come from `<name>_file`. `compression.type` may be
        /// `none`, `gzip`, `snappy`, `lz4` or `zstd`.
        "kafka.properties.*" = "lz4 compression";
        /// Created if absent, with [the settings that the cluster allows](platforms.md#kafka).
        "kafka.checkpoint_topic" = "`postrider.<name>.checkpoint`";
        /// For exactly-once, which under load also uses this id with `.2` after it.
        "kafka.transactional_id" = "`postrider.<name>`";
        /// Adds the header `postrider.position`, which sorts in commit order.
        "kafka.position_header" = "`true`";
        /// Before the first record in a topic, [compares its form](debezium.md#the-takeover-check)
        /// with the last one there.
        "kafka.check_takeover" = "`false`";
        /// Creates missing event topics.
        "kafka.topics.create" = "`false`";
        /// For the topics that it creates.
        "kafka.topics.partitions" = "`6`";
        /// 3, with 2 in sync. Fewer, with a warning, only if the cluster has fewer brokers,
        /// counting those that are down.
        "kafka.topics.replication_factor" = "follows the cluster";
        /// Their topic settings, such as `retention.ms`.
        "kafka.topics.config.*";
        /// How long the stream waits for a missing topic before its events are bad.
        "kafka.topics.missing_after" = "[by topic](dead-letters.md#missing-topics)";
    }
    "The registry" {
        /// Any Confluent-compatible registry. A path prefix is kept, and `/contexts/.name` at its
        /// end chooses a context.
        "registry.url" | "registry.url_file" = "required for Avro";
        /// Basic authentication. They override a login inside the URL.
        "registry.username" | "registry.password" | "registry.password_file";
        /// A bearer token instead.
        "registry.token" | "registry.token_file";
        /// A PEM file of the CAs to trust.
        "registry.tls.ca" = "the system's";
        /// A client certificate in PEM, followed by any intermediate ones.
        "registry.tls.certificate";
        /// Its key, in PEM.
        "registry.tls.key" = "in the certificate's file";
        /// For a locked key.
        "registry.tls.key_password" | "registry.tls.key_password_file";
        /// Or `topic`, `record`. See [subjects](schemas.md#subjects).
        "registry.subject" = "`topic-record`";
        /// `false` only looks schemas up.
        "registry.register" = "`true`";
        /// The names of [write rules](schemas.md#rules) that do not block. The relay does not run
        /// them, so a field that one would encrypt goes out in the clear.
        "registry.ignore_rules";
        /// Whether a key may have an id from [another context](schemas.md#contexts).
        "registry.key_ids_from_other_contexts" = "blocks";
    }
    "Encoding" {
        /// Or [another format](schemas.md#formats): `protobuf`, `json-schema`, `avro-wrapped`,
        /// `json`, `raw`, or in Debezium's style `json-with-schema`.
        "encoding.format" = "`avro`";
        /// Event type (or topic) to its own format: `OrderPlaced = "avro"`.
        "encoding.formats.*";
        /// Or `json`, `avro`, or in Debezium's style `json-with-schema`.
        "encoding.key_format" = "`text`";
        /// In Debezium's style, any of `key` and `value`: a `bytea` there goes as its bytes.
        "encoding.raw_bytes";
        /// A folder of [schema files](schemas.md#schema-files): `.avsc`, `.proto` or `.json`.
        /// Without it, schemas come from the registry.
        "encoding.schemas";
        /// Event type (or topic) to record name: `"order.created" = "OrderCreated"`.
        "encoding.types.*";
        /// Record name (or subject) to its version, for schemas that come from the registry.
        "encoding.versions.*" = "the latest";
        /// Or `ignore`, which drops them in Avro and Protobuf.
        "encoding.unknown_fields" = "`reject`";
        /// For timestamps without an offset: `UTC`, `-03:00`, `America/Sao_Paulo`.
        "encoding.assume_timezone";
    }
    "Bad events" {
        /// Or `dead-letter`, `stop`. See [policies](dead-letters.md#policies).
        "bad_events.policy" = "`hold-key`";
        /// Open dead letters, held ones included, at which the relay pauses.
        "bad_events.max_open" = "`100000`";
        /// Gets a notice for each dead letter.
        "bad_events.topic";
        /// How long a replayed or discarded letter stays, such as `30d`.
        /// [Erasing](../guides/erasing.md#keep-less-to-begin-with) has a caveat.
        "bad_events.keep_closed" = "for ever";
    }
    "Large payloads" {
        /// `s3://bucket/prefix`. Large values go there, and Kafka gets a reference.
        "large_payloads.url";
        /// An encoded value above this size is large.
        "large_payloads.threshold" = "`512kB`";
        /// The URL of another S3-compatible server.
        "large_payloads.endpoint" = "Amazon S3";
        /// The bucket's region. Without it, `AWS_REGION`, `AWS_DEFAULT_REGION` or us-east-1.
        "large_payloads.region" = "from the environment";
        /// Both or neither. Without them: `AWS_ACCESS_KEY_ID`, a web identity, or the container's
        /// or instance's role. Profiles and SSO are not read.
        "large_payloads.access_key_id"
        | "large_payloads.access_key_id_file"
        | "large_payloads.secret_access_key"
        | "large_payloads.secret_access_key_file" = "from the environment";
    }
    "Monitoring" {
        /// Where [probes, metrics and the status page](monitoring.md) are served. `false` turns
        /// that off.
        "http.listen" = "`127.0.0.1:9464`";
        /// Protects [the status page](monitoring.md#the-status-page) and its traces.
        "http.token" | "http.token_file";
        /// Gives the lag of consumer groups as a metric.
        "metrics.consumer_lag" = "`false`";
        /// A collector that takes OTLP over HTTP, such as `http://collector:4318`. It gets the
        /// relay's [spans](monitoring.md#tracing).
        "otlp.url";
        /// Sent with each export, such as `authorization`. `_` stands for `-`, and a name that ends
        /// in `_file` reads the value from a file.
        "otlp.headers.*";
    }
}
