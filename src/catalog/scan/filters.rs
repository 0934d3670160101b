//! The captured tables' row filters and column lists: those that rules ask for, and those that the
//! publication has.

use std::collections::HashMap;

use postgres_protocol::escape::escape_identifier;

use crate::catalog::hierarchy::{TableHierarchy, listed};
use crate::catalog::selector::TableSelector;
use crate::model::{Fault, Published, RowFilter};
use crate::postgres::Database;
use crate::postgres::publication::{OTHER_READERS, column_list};
use crate::postgres::row_filter::{self, CheckedFilter, FilterQuery};
use crate::postgres::table_catalog::{self, Entry, Listing, Publication};

pub struct Filters {
    /// By the OID of a table or of its child.
    configured: HashMap<u32, (String, Result<CheckedFilter, Fault>)>,
    /// The tables and children whose filter came from a rule that is gone.
    outdated: Vec<u32>,
    /// The outboxes' publication, which the stream reads too. Only read if it matters.
    pub other: Option<Publication>,
}

/// The entry whose filter and column list apply. A wider one, such as a schema's, overrides both.
pub fn listing_of<'a>(table: &Entry, publication: Option<&'a Publication>) -> Option<&'a Listing> {
    let own = TableHierarchy::own_listing(table, publication?);
    publication?.listings.get(&table.oid).filter(|listing| Some(listing.oid) == own)
}

impl Filters {
    pub async fn read(
        (database, version): (&Database, i32),
        selector: &TableSelector<'_>,
        (chosen, children): (&[u32], &HashMap<u32, Vec<u32>>),
        publication: Option<&Publication>,
        published: &Published,
    ) -> Result<Filters, Fault> {
        let TableSelector { config, tables, hierarchy, .. } = *selector;
        let (mut queries, mut outdated) = (Vec::new(), Vec::new());
        for oid in
            chosen.iter().filter(|oid| !tables.rules.is_empty() || published.filtered.contains(oid))
        {
            let filter = selector.shape(hierarchy.get(*oid)).filter();
            for table in
                children.get(oid).into_iter().flatten().chain([oid]).map(|it| hierarchy.get(*it))
            {
                let listing =
                    listing_of(table, publication).filter(|it| it.is_filtered).map(|it| it.oid);
                match filter {
                    Some(filter) => queries.push(FilterQuery {
                        oid: table.oid,
                        table: table.name.clone(),
                        filter: filter.clone(),
                        listing,
                    }),
                    None if listing.is_some()
                        && tables.owns_publication
                        && published.filtered.contains(oid) =>
                    {
                        outdated.push(table.oid)
                    }
                    None => {}
                }
            }
        }
        let is_narrowed = |it: &Publication| {
            it.listings.values().any(|it| it.is_filtered || it.columns.is_some())
        };
        let other = match tables.publication != config.postgres.publication
            && (!queries.is_empty() || publication.is_some_and(is_narrowed))
        {
            true => {
                table_catalog::publication(database, &config.postgres.publication, version).await?
            }
            false => None,
        };
        let mut checked = row_filter::check(database, queries.clone(), version).await?;
        let configured = queries
            .into_iter()
            .filter_map(|it| Some((it.oid, (it.filter, checked.remove(&it.oid)?))));
        Ok(Filters { configured: configured.collect(), outdated, other })
    }

    pub fn configured(&self, table: &Entry) -> Option<&Result<CheckedFilter, Fault>> {
        self.configured.get(&table.oid).map(|(_, checked)| checked)
    }

    /// The columns of the filter that a rule asks for.
    pub fn columns(&self, table: &Entry) -> &[String] {
        self.configured(table).and_then(|it| it.as_ref().ok()).map_or(&[], |it| &it.columns)
    }

    /// Whether the publication would need another filter on the table.
    pub fn differs(&self, table: &Entry) -> bool {
        self.configured(table).is_some_and(|it| !it.as_ref().is_ok_and(|it| it.is_listed))
            || self.outdated.contains(&table.oid)
    }

    /// Fails if an adopted publication has another filter on the table than its rule, since
    /// replacing that would publish the rows that it hides.
    pub fn check_replaces_none(
        &self,
        table: &Entry,
        name: &str,
        publication: Option<&Publication>,
    ) -> Result<(), Fault> {
        let is_other =
            self.configured(table).is_some_and(|it| it.as_ref().is_ok_and(|it| !it.is_listed));
        let Some(own) = listing_of(table, publication).filter(|it| is_other && it.is_filtered)
        else {
            return Ok(());
        };
        let alter = format!("ALTER PUBLICATION {}", escape_identifier(name));
        let (old, new) = (listed(table), self.listed(table, own.columns.as_ref()));
        Err(Fault::config(format!("publication \"{name}\" has another row filter on {} than the rules", table.name))
.why(format!("Replacing it may publish the rows that it hides. {OTHER_READERS}"))
.fix(format!("remove `where`, to keep the publication's filter. Only if `where` has all that must stay hidden: BEGIN; {alter} DROP TABLE {old}; {alter} ADD TABLE {new}; COMMIT;")))
    }

    pub fn of(&self, table: &Entry, publication: Option<&Publication>) -> Option<RowFilter> {
        let listing = listing_of(table, publication).filter(|it| it.is_filtered);
        let configured = self
            .configured
            .get(&table.oid)
            .map(|(filter, _)| RowFilter::Configured(filter.clone()));
        configured.or(listing.map(|it| RowFilter::OfListing(it.oid)))
    }

    /// The table as ADD TABLE names it, with its filter.
    pub fn listed(&self, table: &Entry, columns: Option<&Vec<String>>) -> String {
        let list = columns.map(|it| column_list(it)).unwrap_or_default();
        listed(table)
            + &list
            + &row_filter::clause(self.configured.get(&table.oid).map(|(filter, _)| filter))
    }
}
