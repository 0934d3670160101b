//! Checks the outboxes, their publication, the relay's own tables, and the privileges on each.

use postgres_protocol::escape::escape_identifier;
use tokio_postgres::types::Type;

use super::postgres::Server;
use super::report::{Report, Severity, problem};
use crate::catalog::Provision;
use crate::codec;
use crate::codec::connect::Notation;
use crate::config::{Column, ExistingRows, Outbox, Policy};
use crate::dead_letters::DeadLetterQuery;
use crate::dead_letters::Store;
use crate::dead_letters::migrations::{self, Installed};
use crate::inspect::time_text;
use crate::model::{Fault, open_letters};
use crate::outbox::{Table, pruning};
use crate::plan::{template, used_columns};
use crate::postgres::{publication, slot};
use crate::registry::DryRunSchemas;
use crate::relay::recovery;

/// How many rows of each outbox are sampled for the topics in use and the largest payload.
const SAMPLE_ROWS: usize = 2000;

/// A topic that rows are routed to.
pub struct Sample {
    pub topic: String,
    pub largest_payload_bytes: i64,
}

/// If `has_seen_kafka` is false, an absent checkpoint does not mean a first start.
pub async fn check(
    server: &Server<'_>,
    has_seen_kafka: bool,
    report: &mut Report,
) -> Result<Vec<Sample>, Fault> {
    let Server { config, database, .. } = *server;
    let provision = Provision { config, database };
    let are_sound = report.require("outbox-table", provision.tables(false).await).is_some();
    let has_begun = server.checkpoint.is_some_and(|it| it.has_begun());
    let has_publication = publication::exists(database, &config.postgres.publication).await?;
    if !has_publication && (has_begun || server.slot.is_some()) {
        let fault = provision.ensure_publication(true).await.err();
        report.note(
            "publication",
            if has_begun { Severity::Error } else { Severity::Warning },
            fault,
        );
    } else if !has_publication {
        let what = format!("publication {}", config.postgres.publication);
        check_may_create(server, &what, &provision.publication_sql(), report).await?;
    }
    let mut samples = Vec::new();
    // The check of the schemas reports a folder that cannot be loaded.
    let schemas = DryRunSchemas::new(config).ok();
    for (index, outbox) in config.outboxes.iter().enumerate().filter(|(_, it)| it.is_table()) {
        let Ok(table) = Table::describe(database, outbox).await else { continue };
        check_types(server, &table, report).await?;
        check_logged(server, &table, report).await?;
        if has_publication {
            check_publication(server, outbox, report).await?;
        }
        let is_first_start = has_seen_kafka && server.checkpoint.is_none() && server.slot.is_none();
        if !check_rights(server, &table, is_first_start, has_publication, report).await?
            || outbox.filter.is_some() && !are_sound
        {
            continue;
        }
        if is_first_start && outbox.existing_rows.is_none() {
            report.require("existing-rows", provision.check_empty(outbox).await);
        }
        check_retention(server, &table, report).await?;
        samples.extend(sample(server, &table).await.map_err(|fault| table.explain(fault))?);
        if let Some(schemas) = &schemas {
            super::event_types::check(server, index, &table, schemas, report)
                .await
                .map_err(|fault| table.explain(fault))?;
        }
    }
    if server.slot.is_none() && !has_begun {
        let name = &config.postgres.slot;
        let sql = slot::create_sql(name, false);
        report
            .require("slot", provision.check_may_create(&format!("replication slot {name}"), &sql));
    }
    check_letters(server, report).await?;
    super::messages::check(server, report).await?;
    Ok(samples)
}

/// Checks that the relay may create `what`, which needs the CREATE privilege on the database.
pub async fn check_may_create(
    server: &Server<'_>,
    what: &str,
    sql: &str,
    report: &mut Report,
) -> Result<(), Fault> {
    let provision = Provision { config: server.config, database: server.database };
    if report.require("setup", provision.check_may_create(what, sql)).is_none() {
        return Ok(());
    }
    let statement = "SELECT has_database_privilege(current_database(), 'CREATE'), quote_ident(current_database())";
    let row = server.database.query_one("read the role's rights", statement, &[]).await?;
    let fault = problem(format!("role {} may not create {what}", server.role)).fix(format!(
        "have an administrator run what `postrider setup --print` prints, or: GRANT CREATE ON DATABASE {} TO {};",
        row.get::<_, &str>(1),
        escape_identifier(&server.role)
    ));
    report.error("privileges", (!row.get::<_, bool>(0)).then_some(fault));
    Ok(())
}

/// Whether the role owns both the publication and the outbox, as adding it takes.
async fn may_alter_publication(server: &Server<'_>, outbox: &Outbox) -> Result<bool, Fault> {
    let statement = "
        SELECT pg_has_role(pubowner, 'USAGE') AND pg_has_role(relowner, 'USAGE')
        FROM pg_publication, pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE pubname = $1::text AND nspname = $2::text AND relname = $3::text";
    let (name, table) = (&server.config.postgres.publication, &outbox.table);
    server
        .database
        .query_value("read the role's rights", statement, &[name, &table.schema, &table.name])
        .await
}

async fn check_types(
    server: &Server<'_>,
    table: &Table<'_>,
    report: &mut Report,
) -> Result<(), Fault> {
    let columns = &table.outbox.columns;
    let texts = [Type::TEXT, Type::VARCHAR, Type::BPCHAR];
    let json = [&[Type::JSON, Type::JSONB][..], &texts].concat();
    let payloads = [&json[..], &[Type::BYTEA]].concat();
    let times = [Type::TIMESTAMPTZ, Type::TIMESTAMP, Type::DATE, Type::INT8];
    let stamps = [&times[..], &texts].concat();
    let versions = [&[Type::INT2, Type::INT4, Type::INT8, Type::NUMERIC][..], &texts].concat();
    let needs_json = codec::languages().any(|(format, _)| table.outbox.declares(format))
        || table.outbox.debezium.is_none()
            && codec::of(table.outbox.encoding.format).notation() == Notation::Json;
    let for_payload = if needs_json { Severity::Error } else { Severity::Warning };
    let for_age =
        if table.outbox.retention.is_some() { Severity::Error } else { Severity::Warning };
    let rules: [(&str, &Option<Column>, &[Type], Severity); 6] = [
        ("payload", &columns.payload, &payloads, for_payload),
        ("headers", &columns.headers, &json, Severity::Error),
        ("timestamp", &columns.timestamp, &stamps, Severity::Error),
        ("schema_version", &columns.schema_version, &versions, Severity::Error),
        ("partition", &columns.partition, &versions, Severity::Error),
        ("created_at", &columns.created_at, &times, for_age),
    ];
    report.error("column-types", None);
    for (role, column, types, severity) in rules {
        let Some(column) =
            table.find(column).filter(|it| types.iter().all(|fit| fit.oid() != it.type_oid))
        else {
            continue;
        };
        let statement = "SELECT format_type($1, NULL)";
        let type_name: String =
            server.database.query_value("read the catalog", statement, &[&column.type_oid]).await?;
        let (name, wanted) = (escape_identifier(&column.name), types[0].name());
        let fault = problem(format!(
            "column {} of {} has type {type_name}, which does not suit outbox.columns.{role}",
            column.name,
            table.name()
        ))
        .why(format!("It takes {}.", types.iter().map(Type::name).collect::<Vec<_>>().join(", ")))
        .fix(format!(
            "name another column in outbox.columns.{role}. Only if the application can write {wanted}, \
             and can wait while the table is rewritten: ALTER TABLE {} ALTER {name} TYPE {wanted} USING …;",
            table.outbox.table.quoted()
        ));
        report.note("column-types", severity, Some(fault));
    }
    Ok(())
}

async fn check_logged(
    server: &Server<'_>,
    table: &Table<'_>,
    report: &mut Report,
) -> Result<(), Fault> {
    let statement = "
        WITH RECURSIVE family AS (
            SELECT $1::oid AS oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid)
        SELECT format('%I.%I', nspname, relname) FROM family JOIN pg_class c USING (oid)
        JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind = 'r' AND relpersistence <> 'p' LIMIT 10";
    report.error("unlogged", None);
    for row in server.database.query("read the catalog", statement, &[&table.relation.oid]).await? {
        let name: &str = row.get(0);
        let fault = problem(format!("table {name} is unlogged, so its rows never reach the WAL"))
            .why("SET LOGGED locks the table while it rewrites it.");
        report.error("unlogged", fault.fix(format!("ALTER TABLE {name} SET LOGGED;")));
    }
    Ok(())
}

async fn check_publication(
    server: &Server<'_>,
    outbox: &Outbox,
    report: &mut Report,
) -> Result<(), Fault> {
    let name = &server.config.postgres.publication;
    let provision = Provision { config: server.config, database: server.database };
    // A filter's own fault is reported with the table.
    if let Ok(Some(coverage)) = provision.coverage_of(outbox).await {
        let may_add = server.checkpoint.is_some_and(|last| provision.may_add_outbox(outbox, last));
        let will_add = server.config.postgres.create
            && provision.outbox_sql(outbox, may_add).await?.is_some()
            && may_alter_publication(server, outbox).await?;
        let fault = coverage.verify(&used_columns(outbox)).err().filter(|_| !will_add);
        // Reports each fix once. One statement can fix an unlogged table in two checks, or a
        // publication for several tables.
        report.error(
            "publication",
            fault.filter(|it| {
                !report.findings.iter().any(|known| Some(&known.fix) == it.fix.as_ref())
            }),
        );
    }
    let statement = "
        SELECT EXISTS (
            SELECT FROM pg_publication p JOIN pg_publication_tables t USING (pubname)
            JOIN pg_namespace n ON n.nspname = t.schemaname
            JOIN pg_class c ON (c.relnamespace, c.relname) = (n.oid, t.tablename)
            WHERE pubname = $1::text AND (t.schemaname, t.tablename) = ($2::text, $3::text) AND pubdelete
              AND (c.relreplident = 'n' OR c.relreplident = 'd' AND NOT EXISTS (
                  SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)))";
    let table = &outbox.table;
    let row = server
        .database
        .query_one("check the publication", statement, &[name, &table.schema, &table.name])
        .await?;
    let fault = problem(format!(
        "publication \"{name}\" publishes deletes, and {table} has no replica identity"
    ))
    .why("Every DELETE on the table fails.")
    .fix(format!("ALTER TABLE {} REPLICA IDENTITY FULL; or give it a primary key", table.quoted()));
    report.warn("publication", row.get::<_, bool>(0).then_some(fault));
    Ok(())
}

/// Returns whether the role may read the table.
async fn check_rights(
    server: &Server<'_>,
    table: &Table<'_>,
    is_first_start: bool,
    has_publication: bool,
    report: &mut Report,
) -> Result<bool, Fault> {
    let statement =
        "SELECT has_table_privilege(oid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE'),
                            has_table_privilege(oid, 'DELETE'), pg_has_role(relowner, 'USAGE')
                     FROM pg_class WHERE oid = $1";
    let row = server
        .database
        .query_one("read the role's rights", statement, &[&table.relation.oid])
        .await?;
    let [may_read, may_delete, is_owner] = [0, 1, 2].map(|column| row.get::<_, bool>(column));
    let (outbox, name, role) = (table.outbox, table.name(), &server.role);
    let (quoted, grantee) = (outbox.table.quoted(), escape_identifier(role));
    let reads_rows = is_first_start && outbox.existing_rows != Some(ExistingRows::Skip)
        || server.checkpoint.is_some_and(|it| it.pending_tables.contains(&name));
    let unreadable = problem(format!("role {role} may not read {name}"))
        .why("The first start, trace, audit, resend and retention read the table.")
        .fix(format!(
            "GRANT USAGE ON SCHEMA {} TO {grantee}; GRANT SELECT ON {quoted} TO {grantee};",
            escape_identifier(&outbox.table.schema)
        ));
    report.note(
        "privileges",
        if reads_rows { Severity::Error } else { Severity::Warning },
        (!may_read).then_some(unreadable),
    );
    let undeletable =
        problem(format!("role {role} may not delete from {name}, which outbox.retention needs"))
            .fix(format!("GRANT DELETE ON {quoted} TO {grantee};"));
    report.warn("privileges", (outbox.retention.is_some() && !may_delete).then_some(undeletable));
    let unowned = problem(format!(
        "role {role} does not own {name}, and so cannot create a publication for it"
    ))
    .fix(format!(
        "have its owner run: {}",
        Provision { config: server.config, database: server.database }.publication_sql()
    ));
    report.error(
        "privileges",
        (!has_publication && server.config.postgres.create && !is_owner).then_some(unowned),
    );
    Ok(may_read)
}

async fn check_retention(
    server: &Server<'_>,
    table: &Table<'_>,
    report: &mut Report,
) -> Result<(), Fault> {
    let Some(time_column) = table.created_at.as_ref().filter(|_| table.outbox.retention.is_some())
    else {
        return Ok(());
    };
    let (name, quoted, column) =
        (table.name(), table.outbox.table.quoted(), escape_identifier(&time_column.name));
    let statement = "SELECT EXISTS (SELECT FROM pg_index JOIN pg_attribute ON (attrelid, attnum) = (indrelid, indkey[0])
                                    WHERE indrelid = $1 AND attname = $2::text)";
    let row = server
        .database
        .query_one("read the catalog", statement, &[&table.relation.oid, &time_column.name])
        .await?;
    let is_quick =
        row.get(0) || pruning::can_drop_partitions(server.database, table, time_column).await?;
    let slow = problem(format!("outbox.retention reads all of {name} to find old rows"))
        .fix(format!("CREATE INDEX CONCURRENTLY ON {quoted} ({column});"));
    report.warn("retention", (!is_quick).then_some(slow));
    let Some(closed_ms) = server.checkpoint.and_then(|it| it.unpublished.gap_closed_ms) else {
        return Ok(());
    };
    let until_ms = time_column.latest_at(closed_ms);
    let mut rows = format!("{column} < {}", time_column.literal(until_ms));
    let mut filter = format!("--until {}", time_text(until_ms).unwrap_or_default());
    // Leaves out skipped rows, which retention keeps for a different reason.
    if let Some(cutoff) = server.checkpoint.and_then(|it| it.unpublished.cutoff(&name)) {
        rows += &format!(" AND {column} >= {}", time_column.literal(cutoff.time_ms));
        filter += &format!(" --since {}", time_text(cutoff.time_ms).unwrap_or_default());
    }
    let statement = format!("SELECT EXISTS (SELECT FROM {quoted} WHERE {rows})");
    let doing = format!("read the rows of {name}");
    let has_rows: bool = server.database.query_value(&doing, &statement, &[]).await?;
    let kept = problem(format!(
        "outbox.retention keeps the rows of {name} from before a gap that closed at {}",
        time_text(closed_ms).unwrap_or_default()
    ))
    .why("Some of them may never have been published.")
    .fix(format!(
        "run `postrider audit --repair {filter}`. It does not send rows that it counts as expired, \
         skipped or unknown, which may never have been published; `postrider resend` with the same \
         times sends every row. Only when all are published, or you can do without the rest: \
         DELETE FROM {quoted} WHERE {rows};"
    ));
    report.warn("retention", has_rows.then_some(kept));
    Ok(())
}

async fn sample(server: &Server<'_>, table: &Table<'_>) -> Result<Vec<Sample>, Fault> {
    let bytes = match table.find(&table.outbox.columns.payload) {
        Some(column) if column.type_oid == Type::BYTEA.oid() => {
            format!("octet_length({})", table.sql(&column.name))
        }
        Some(column) => format!("octet_length({}::text)", table.sql(&column.name)),
        None => "0".into(),
    };
    let statement = format!(
        "SELECT topic, coalesce(max(bytes), 0)::int8
         FROM (SELECT {} AS topic, {bytes} AS bytes FROM {} WHERE {} LIMIT {SAMPLE_ROWS}) sample
         WHERE topic IS NOT NULL GROUP BY topic",
        table.topic(),
        table.source(),
        table.filter()
    );
    let doing = format!("read the rows of {}", table.name());
    let rows = server.database.query(&doing, &statement, &[]).await?;
    Ok(rows
        .iter()
        .map(|row| Sample {
            topic: template::rewritten(table.outbox, row.get(0)),
            largest_payload_bytes: row.get(1),
        })
        .collect())
}

async fn check_letters(server: &Server<'_>, report: &mut Report) -> Result<(), Fault> {
    let Server { config, database, .. } = *server;
    let schema = &config.postgres.schema;
    if config.bad_events.policy == Policy::Stop
        && server.checkpoint.is_none_or(|it| it.letter_writes == 0)
    {
        return Ok(());
    }
    let question = "
        SELECT coalesce(bool_and(has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, privilege)), true)
        FROM pg_namespace n JOIN pg_class c ON c.relnamespace = n.oid,
             unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) privilege
        WHERE nspname = $1::text
          AND (relname IN ('relays', 'dead_letters') OR relname = 'migrations' AND privilege = 'SELECT')";
    if !database.query_value::<bool>("read the catalog", question, &[schema]).await? {
        let fault = problem(format!(
            "role {} may not use the relay's tables in schema {schema}",
            server.role
        ));
        report.error("privileges", fault.fix(migrations::grant_sql(schema, &server.role)));
        return Ok(());
    }
    let Some(installed) = report.require("dead-letters", Installed::find(database, schema).await)
    else {
        return Ok(());
    };
    if let Some(checkpoint) = server.checkpoint {
        let writes = match installed.has_tables() {
            true => Store::writes_for(database, schema, checkpoint).await?,
            false => 0,
        };
        report.require("dead-letters", recovery::check_letters(checkpoint, writes));
    }
    if let Some(sql) = installed.upgrade_sql(schema) {
        let what = format!("the relay's tables in schema {schema}");
        let question = "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1::text AND has_schema_privilege(oid, 'CREATE'))";
        if config.postgres.create
            && database.query_value::<bool>("read the catalog", question, &[schema]).await?
        {
            return Ok(());
        }
        return check_may_create(server, &what, &sql, report).await;
    }
    let open = DeadLetterQuery::count_open(database, config).await?.0.cast_unsigned();
    match open_letters(open) {
        Some(fault) if open >= config.bad_events.max_open => report.error(
            "dead-letters",
            fault.why("That is bad_events.max_open, at which the relay pauses."),
        ),
        fault => report.warn("dead-letters", fault),
    }
    Ok(())
}
