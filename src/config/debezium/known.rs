//! The options that translate to nothing: harmless, or not supported.

use super::draft::Draft;
use super::options::{Options, WORKER};
use super::strimzi;

/// Prefixes of options for tuning, monitoring and retries. Also lists options of features that the
/// connector may not use: if it does use them, they have been consumed by now.
const HARMLESS: &str = "
    admin.override. config.action.reload connection.validation.timeout.ms connector.plugin.version
    consumer.override. custom.metric.tags custom.sanitize.pattern database.ApplicationName
    database.connectTimeout database.exclude.list database.history database.include.list
    database.initial.statements database.loginTimeout database.query.timeout.ms database.server.
    database.socketTimeout database.tcpKeepAlive errors.
    event.converting.failure.handling.mode event.processing.failure.handling.mode
    executor.shutdown.timeout.ms extended.headers.enabled guardrail. heartbeat.
    include.schema.changes include.unknown.datatypes incremental.snapshot.
    internal. legacy.snapshot.max.threads lsn.flush. max.batch.size max.queue.size
    memory.management. message.key.columns money.fraction.digits notification.
    offset.flush. offset.mismatch.strategy offsets.storage.topic openlineage. poll.interval.ms
    publish.via.partition.root query.fetch.size read.only replica.identity.autoset.values
    retriable.restart.connector.wait.ms schema.history. schema.refresh.mode signal.
    skip.messages.without.change slot.failover slot.max.retries slot.retry.delay.ms
    snapshot.delay.ms snapshot.fetch.size snapshot.include.collection.list snapshot.isolation.mode
    snapshot.lock snapshot.max.threads snapshot.mode.configuration.based. snapshot.mode.custom.name
    snapshot.query.mode.custom.name snapshot.select.statement.overrides snapshot.tables.order.
    statistics.metrics.enabled status.update.interval.ms streaming.delay.ms tasks.max
    tombstones.on.delete topic.cache.size topic.heartbeat. topic.transaction transaction.topic transaction.boundary
    transaction.metadata.factory unavailable.value.placeholder xmin.fetch.interval.ms";

const ONLY_AT_DEFAULT: [(&str, &str); 6] = [
    ("include.schema.comments", "false"),
    ("snapshot.query.mode", "select_all"),
    ("sourceinfo.struct.maker", "io.debezium.connector.postgresql.PostgresSourceInfoStructMaker"),
    ("table.ignore.builtin", "true"),
    ("topic.delimiter", "."),
    ("topic.naming.strategy", "io.debezium.schema.SchemaTopicNamingStrategy"),
];

/// Prefixes of unsupported options. Errors print only the prefix, since the rest of a name may be a
/// secret, such as a salt.
const UNSUPPORTED: [(&str, &str); 5] = [
    (
        "column.mask",
        "write column.mask.with.N.chars, or column.mask.hash.v2.ALGORITHM.with.salt.SALT",
    ),
    ("column.truncate", "write column.truncate.to.N.chars"),
    ("column.propagate.source.type", "the relay's schemas have no such parameters"),
    ("datatype.propagate.source.type", "the relay's schemas have no such parameters"),
    ("slot.stream.params", "the relay chooses the stream's parameters"),
];

/// Options for Debezium features that the relay does not have, each with a note for the user.
const DROPPED_FEATURES: [(&str, &str); 4] = [
    ("heartbeat.interval.ms", "The relay writes no heartbeats. Its slot moves on without them."),
    ("signal.data.collection", "The relay reads no signals. It snapshots a new table by itself."),
    ("notification.enabled.channels", "The relay sends no notifications. It has metrics."),
    ("replica.identity.autoset.values", "The relay sets no replica identity, and keeps yours."),
];

pub fn handle_remaining(options: &mut Options, draft: &mut Draft) {
    options.take("connector.class");
    options.take(strimzi::CLUSTER);
    for (option, default) in ONLY_AT_DEFAULT {
        options.allow_only(option, &[default]);
    }
    for (start, fix) in UNSUPPORTED {
        if options.names_below(start).iter().any(|name| options.has(name)) {
            options.refuse(start, "is not supported", fix);
        }
        options.discard_all(start);
    }
    for alias in options.list("converters") {
        let fix = "the relay runs no plug-ins, but tables.times and tables.decimals choose those types' forms";
        options.refuse("converters", "is not supported", fix);
        options.discard_all(&format!("{alias}."));
    }
    if options.take("heartbeat.action.query").is_some() {
        draft.warn(
            "The relay does not run heartbeat.action.query, since its slot moves on without that. If \
             the query's table is captured, its topic goes quiet: check what watches that topic.",
        );
    }
    for (option, note) in DROPPED_FEATURES {
        if options.has(option) && options.peek(option) != Some("0") {
            draft.note(note);
        }
    }
    if options.peek("errors.tolerance").is_some_and(|value| value.eq_ignore_ascii_case("all")) {
        draft.note(
            "The relay drops no bad event: it dead-letters it, and holds later events with the \
             same key.",
        );
    }
    for start in HARMLESS.split_whitespace() {
        options.looked_up.insert(start.to_owned());
        options.ignore_all(start);
    }
    // The worker's other options affect only the worker itself.
    for option in options.names_below("") {
        let reaches_records = |name: &str| {
            ["producer.", "key.converter", "value.converter"].iter().any(|it| name.starts_with(it))
        };
        if option.strip_prefix(WORKER).is_none_or(reaches_records) {
            options.pass_over_unknown(&option);
        }
    }
}
