//! Has PostgreSQL check a row filter, and compare it with a publication's.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::pin::pin;
use std::sync::{LazyLock, Mutex};

use futures_util::TryStreamExt;
use lru::LruCache;
use postgres_protocol::escape::escape_identifier;

use super::Database;
use crate::model::{Fault, SqlState, TableName, lock, nearest, with_suggestion};

pub const FILTERS_SINCE_VERSION: i32 = 15;
const MAX_CACHED: NonZeroUsize = NonZeroUsize::new(10_000).unwrap();
const DOING: &str = "apply its row filter";
const LOCK_TIMEOUT: &str = "SET LOCAL lock_timeout = '200ms';";

/// Each column's name, and SQL for a NULL of its type.
type Columns = Vec<(String, String)>;
type Checked = Result<CheckedFilter, Fault>;

/// Every catalog scan asks again, and a check costs several queries and a lock.
static CACHE: LazyLock<Mutex<LruCache<(FilterQuery, Columns), Checked>>> =
    LazyLock::new(|| Mutex::new(LruCache::sparse(MAX_CACHED)));

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct FilterQuery {
    pub oid: u32,
    pub table: TableName,
    pub filter: String,
    /// The OID of the table's entry in the publication, if that has a filter.
    pub listing: Option<u32>,
}

#[derive(Clone)]
pub struct CheckedFilter {
    pub columns: Vec<String>,
    /// Whether the publication has this filter, however it is spelt there.
    pub is_listed: bool,
}

/// The filter in brackets. A line ends after a filter that may end in a comment.
pub fn condition(filter: &str) -> String {
    format!("({filter}{})", if filter.contains("--") { "\n" } else { "" })
}

/// What follows a table's name in a query or in a publication.
pub fn clause(filter: Option<&String>) -> String {
    filter.map(|filter| format!(" WHERE {}", condition(filter))).unwrap_or_default()
}

/// Checks each filter. `database` must not be in a transaction, which an invalid one would abort.
pub async fn check(
    database: &Database,
    queries: Vec<FilterQuery>,
    version: i32,
) -> Result<HashMap<u32, Checked>, Fault> {
    let mut results = HashMap::new();
    if queries.is_empty() {
        return Ok(results);
    }
    let statement = "
        SELECT attrelid, array_agg(attname::text ORDER BY attnum),
            array_agg(format('NULL::%s', format_type(atttypid, atttypmod)) ORDER BY attnum)
        FROM pg_attribute WHERE attrelid = ANY($1) AND attnum > 0 AND NOT attisdropped GROUP BY attrelid";
    let oids = Vec::from_iter(queries.iter().map(|query| query.oid));
    let mut columns = HashMap::<u32, Columns>::new();
    for row in database.query("look up the tables' columns", statement, &[&oids]).await? {
        let (names, nulls): (Vec<String>, Vec<String>) = (row.get(1), row.get(2));
        columns.insert(row.get(0), names.into_iter().zip(nulls).collect());
    }
    for query in queries {
        let columns = columns.remove(&query.oid).unwrap_or_default();
        let key = (query, columns);
        let known = lock(&CACHE).get(&key).cloned();
        let checked = match known {
            Some(known) => known,
            None if version < FILTERS_SINCE_VERSION => {
                let what =
                    format!("{} has a row filter, which PostgreSQL {version} lacks", key.0.table);
                Err(Fault::config(what).fix(format!(
                    "upgrade to {FILTERS_SINCE_VERSION} or later, or remove the filter"
                )))
            }
            None => match check_one(database, &key.0, &key.1).await {
                Err(fault) if !is_refusal(&fault) => return Err(fault),
                checked => checked.map_err(|fault| explained(&key.0, &key.1, &fault)),
            },
        };
        results.insert(key.0.oid, checked.clone());
        // A missing function or type may be created at any time.
        if checked.is_ok() {
            lock(&CACHE).put(key, checked);
        }
    }
    Ok(results)
}

fn is_refusal(fault: &Fault) -> bool {
    fault.is_about_statement() || fault.sqlstate == Some(SqlState::FEATURE_NOT_SUPPORTED)
}

async fn check_one(database: &Database, query: &FilterQuery, columns: &Columns) -> Checked {
    let FilterQuery { table, filter, listing, .. } = query;
    let own = plan(database, filter, columns, None).await?;
    // It is one expression only if it fits between two kinds of brackets.
    database
        .query(
            DOING,
            &format!("SELECT ARRAY[{filter}\n] FROM {} LIMIT 0", row_of(columns, None)),
            &[],
        )
        .await?;
    let (mut used, text) = (Vec::new(), filter.to_lowercase());
    for (name, _) in columns.iter().filter(|(name, _)| {
        text.contains(&name.to_lowercase().replace('"', "\"\"")) || text.contains("u&")
    }) {
        match plan(database, filter, columns, Some(name)).await {
            Err(fault) if fault.sqlstate == Some(SqlState::UNDEFINED_COLUMN) => {
                used.push(name.clone())
            }
            other => drop(other?),
        }
    }
    let listed = match listing {
        Some(listing) => of_listing(database, *listing).await?,
        None => None,
    };
    let is_listed = match listed {
        Some(listed) => plan(database, &listed, columns, None).await? == own,
        None => false,
    };
    if !is_listed {
        try_in_publication(database, table, filter).await?;
    }
    Ok(CheckedFilter { columns: used, is_listed })
}

/// A row like the table's, which takes no lock on it. No filter can name its alias.
fn row_of(columns: &Columns, without: Option<&String>) -> String {
    let kept = columns.iter().filter(|(name, _)| Some(name) != without);
    let list =
        Vec::from_iter(kept.map(|(name, null)| format!("{null} AS {}", escape_identifier(name))));
    format!("(SELECT {} OFFSET 0) \"the row\"", list.join(", "))
}

/// The plan of a query with the filter, which is the same for all of its spellings.
async fn plan(
    database: &Database,
    filter: &str,
    columns: &Columns,
    without: Option<&String>,
) -> Result<Vec<String>, Fault> {
    let statement = format!(
        "EXPLAIN (VERBOSE, COSTS OFF) SELECT FROM {} WHERE {} IS TRUE",
        row_of(columns, without),
        condition(filter)
    );
    let lines = database.query(DOING, &statement, &[]).await?;
    Ok(lines
        .iter()
        .map(|line| line.get(0))
        .filter(|line: &String| !line.starts_with("Query Identifier"))
        .collect())
}

/// Only a publication refuses mutable functions and user-defined types. One that this role cannot
/// create just now proves nothing.
async fn try_in_publication(
    database: &Database,
    table: &TableName,
    filter: &str,
) -> Result<(), Fault> {
    let statements = format!(
        "{LOCK_TIMEOUT} CREATE PUBLICATION \"postrider trial {}\" FOR TABLE ONLY {} WHERE {}
        WITH (publish_via_partition_root = true); ROLLBACK",
        fastrand::u32(..),
        table.quoted(),
        condition(filter)
    );
    match database.run(DOING, &statements).await {
        Err(fault) if fault.sqlstate.is_none_or(|it| it == SqlState::FEATURE_NOT_SUPPORTED) => {
            Err(fault)
        }
        _ => Ok(()),
    }
}

/// The filter of a publication's entry. `None` if the entry is gone.
pub async fn of_listing(database: &Database, listing: u32) -> Result<Option<String>, Fault> {
    let statement = format!(
        "SELECT pg_get_expr(prqual, prrelid) FROM pg_publication_rel WHERE oid = {listing}"
    );
    let mut rows =
        pin!(database.stream("read a publication's row filter".into(), &statement).await?);
    Ok(rows.try_next().await?.and_then(|row| row.get(0).map(String::from)))
}

fn explained(query: &FilterQuery, columns: &Columns, fault: &Fault) -> Fault {
    let missing =
        fault.what.split('"').nth(1).filter(|_| fault.sqlstate == Some(SqlState::UNDEFINED_COLUMN));
    let near =
        missing.and_then(|name| nearest(name, columns.iter().map(|(name, _)| name.as_str())));
    Fault::config(format!("{}: {}", query.table, fault.what))
        .why("A filter can hold the table's own columns, constants, and immutable built-in functions and operators. It cannot hold now(), a subquery, a table's name, or a user-defined function or type, such as an enum.")
        .fix(with_suggestion(near, "correct `where`"))
}
