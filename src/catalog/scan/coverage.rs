//! Checks that the publication sends all of a table's changes, and explains why not. No I/O.

use postgres_protocol::escape::escape_identifier;

use super::filters::listing_of;
use super::refusal::TableCheck;
use crate::catalog::hierarchy::{TableHierarchy, listed};
use crate::catalog::trouble::{Effect, Trouble};
use crate::model::Fault;
use crate::postgres::publication::OTHER_READERS;
use crate::postgres::table_catalog::Publication;

/// Fails unless the publication sends all of the table's changes. Returns its `listing`.
pub fn check_coverage(
    check: &TableCheck<'_>,
    publication: &Publication,
) -> Result<u32, Box<Trouble>> {
    let (table, name) = (check.table, &check.table.name);
    let alter = format!("ALTER PUBLICATION {}", escape_identifier(&check.tables.publication));
    let add = format!("{alter} ADD TABLE {};", check.filters.listed(table, None));
    let add_again = |columns: Option<Vec<String>>| {
        let (table, entry) = (listed(table), check.filters.listed(table, columns.as_ref()));
        format!("BEGIN; {alter} DROP TABLE {table}; {alter} ADD TABLE {entry}; COMMIT;")
    };
    let trouble = |problem: String, why: &str, fix: String| {
        let fault = Fault::block(format!("publication \"{}\" {problem}", check.tables.publication));
        Trouble::new(name, Effect::Unpublishable, fault.why(why).fix(fix))
    };
    let block_as = |problem, why: &str, fix| Err(Box::new(trouble(problem, why, fix)));
    let why = match check.tables.owns_publication {
        true => "Changes made now would never reach Kafka.".into(),
        false => format!("Changes made now would never reach Kafka. {OTHER_READERS}"),
    };
    let block = |problem, fix| block_as(problem, &why, fix);
    let needed = ["insert", "update", "delete"]
        .into_iter()
        .chain(check.tables.truncates.then_some("truncate"));
    let mut lacking = needed.filter(|it| !publication.operations.iter().any(|has| has == it));
    let mut ancestors = check.hierarchy.ancestors(table);
    let listed_root = ancestors.find(|it| TableHierarchy::own_listing(it, publication).is_some());
    let key_info = &check.facts[&table.oid].key_info;
    let own = listing_of(table, Some(publication));
    let left_out = own.and_then(|own| own.columns.as_ref()).and_then(|published| {
        let is_used = |it: &&String| key_info.key.contains(it) || check.is_included_by_name(it);
        key_info.columns.iter().filter(is_used).find(|column| !published.contains(column))
    });

    if check.hierarchy.is_excepted(table, publication) {
        let fix = "take it out of the publication's EXCEPT list if it may be published, or leave it out with tables.exclude";
        return block(format!("excepts {name}"), fix.into());
    }
    let Some(listing) = check.hierarchy.listing(table, publication) else {
        let problem = format!("does not have {name}");
        return Err(Box::new(match check.tables.is_only_in_publication {
            true => trouble(
                problem,
                &why,
                format!("if its topic is to end, add it to tables.exclude. Otherwise: {add}"),
            ),
            false => trouble(problem, &why, add.clone()).with_sql(add),
        }));
    };
    if let Some(operation) = lacking.next() {
        let fix = format!(
            "remove tables.publication, so that the relay makes one of its own, which has no row \
                 filter or column list; or, if each of its tables has a replica identity, without which \
                 UPDATE and DELETE would fail, {alter} SET (publish = 'insert, update, delete, truncate');"
        );
        block(format!("does not publish any {operation}"), fix)
    } else if table.is_partitioned && !publication.sends_by_root {
        let fix = format!("{alter} SET (publish_via_partition_root = true);");
        block(format!("sends the rows of {name} under the names of its partitions"), fix)
    } else if let Some(root) = listed_root.filter(|_| publication.sends_by_root) {
        let fix = format!(
            "choose {} in tables.include, if the rows of all its partitions may be published",
            root.name
        );
        block(format!("sends the rows of {name} under the name of {}", root.name), fix)
    } else if check.filters.differs(table) {
        let fix = match own {
            Some(own) => add_again(own.columns.clone()),
            None => "remove tables.publication, so that the relay makes one of its own: only a table that is listed by name can have a filter".into(),
        };
        let why =
            format!("The stream would have other rows than the rules choose. {OTHER_READERS}");
        let trouble = trouble(
            format!("does not have the row filter that the rules give {name}"),
            &why,
            fix.clone(),
        );
        Err(Box::new(trouble.with_sql(own.map(|_| fix))))
    } else if let Some(column) = left_out {
        let why =
            format!("A snapshot would have the column, and changes would not. {OTHER_READERS}");
        let keep_private = match key_info.key.contains(column) {
            true => format!(
                "it is in the key, so to keep it private leave {name} out with tables.exclude"
            ),
            false => {
                format!("to keep it private, take {name}.{column} out of tables.include_columns")
            }
        };
        let mut columns = own.and_then(|own| own.columns.clone());
        columns.iter_mut().for_each(|columns| columns.push(column.clone()));
        let fix = format!("{keep_private}. Only if it may be published: {}", add_again(columns));
        block_as(format!("leaves out column {column} of {name}"), &why, fix)
    } else {
        Ok(listing)
    }
}
