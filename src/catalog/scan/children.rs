//! Decides which inheritance children of a captured table are published to its topic. No I/O.

use std::collections::HashMap;

use postgres_protocol::escape::escape_identifier;

use super::filters::{Filters, listing_of};
use crate::catalog::hierarchy::TableHierarchy;
use crate::model::{Gap, Identity};
use crate::postgres::table_catalog::{Entry, Publication, TableDetails};

/// From this version on, a generated column in the replica identity must be published.
pub const STRICT_ON_GENERATED_SINCE_VERSION: i32 = 18;

/// Why a child's changes are not published, and the fix.
struct Obstacle(&'static str, String);

/// Why the child cannot be in any publication, if so. A child inherits no primary key, and
/// PostgreSQL refuses UPDATE and DELETE on a published table without a replica identity.
fn own_obstacle(
    child: &Entry,
    own: &TableDetails,
    key: &[String],
    version: i32,
) -> Option<Obstacle> {
    let alter = format!("ALTER TABLE {}", child.name.quoted());
    let identify = || match key {
        [] => format!("{alter} REPLICA IDENTITY FULL;"),
        key => {
            let key: Vec<_> = key.iter().map(|column| escape_identifier(column)).collect();
            format!(
                "{alter} ADD PRIMARY KEY ({}); or give it such a replica identity",
                key.join(", ")
            )
        }
    };
    let identity = &own.key_info.identity;
    let (has_key, has_generated) = match identity {
        Identity::Columns(columns) => (
            !key.is_empty() && key.iter().all(|column| columns.contains(column)),
            own.generated_columns.iter().any(|column| columns.contains(column)),
        ),
        Identity::Full => (true, !own.generated_columns.is_empty()),
        Identity::Nothing => (false, false),
    };
    if !child.writes_wal {
        Some(Obstacle("writes no WAL", format!("{alter} SET LOGGED;")))
    } else if !has_key {
        Some(Obstacle("has no replica identity with its parent's key", identify()))
    } else {
        (has_generated && version >= STRICT_ON_GENERATED_SINCE_VERSION)
            .then(|| Obstacle("has a generated column in its replica identity", identify()))
    }
}

/// The children whose changes would go to one captured table's topic.
pub struct Children<'a> {
    pub table: &'a Entry,
    pub oids: &'a [u32],
    pub hierarchy: &'a TableHierarchy,
    pub facts: &'a HashMap<u32, TableDetails>,
    pub filters: &'a Filters,
    pub version: i32,
    pub publication_name: &'a str,
    pub publication: Option<&'a Publication>,
}

impl<'a> Children<'a> {
    /// The columns that a child's replica identity needs. None means all.
    fn identity(&self) -> Vec<String> {
        let key = &self.facts[&self.table.oid].key_info.key;
        let of_filter = self
            .filters
            .columns(self.table)
            .iter()
            .filter(|it| !key.is_empty() && !key.contains(it));
        key.iter().chain(of_filter).cloned().collect()
    }

    /// The table's children that can be added to a publication.
    pub fn publishable(self) -> impl Iterator<Item = &'a Entry> {
        let key = self.identity();
        let is_publishable =
            move |it: &&Entry| own_obstacle(it, &self.facts[&it.oid], &key, self.version).is_none();
        self.oids.iter().map(|oid| self.hierarchy.get(*oid)).filter(is_publishable)
    }

    /// The children whose changes are published, and a gap if there are others.
    pub fn published(&self, will_add: bool) -> (Vec<u32>, Option<Gap>) {
        let key = &self.identity();
        let (mut published, mut others) = (Vec::new(), Vec::new());
        for child in self.oids {
            let child = self.hierarchy.get(*child);
            let publication = self.publication.filter(|_| !(will_add && child.is_ours));
            let obstacle = own_obstacle(child, &self.facts[&child.oid], key, self.version)
                .or_else(|| self.publication_obstacle(child, publication?));
            match obstacle {
                Some(obstacle) => others.push((child, obstacle)),
                None => published.push(child.oid),
            }
        }
        let gap = others.first().map(|(child, Obstacle(problem, fix))| {
            let more = match others.len() - 1 {
                0 => String::new(),
                more => format!(", and {more} more children are left out too"),
            };
            Gap::open(&self.table.name, format!("its child {} {problem}{more}", child.name), fix)
        });
        (published, gap)
    }

    fn publication_obstacle(&self, child: &Entry, publication: &Publication) -> Option<Obstacle> {
        let own = publication.listings.get(&child.oid);
        if self.hierarchy.listing(child, publication).is_none() {
            let name = escape_identifier(self.publication_name);
            let fix = format!(
                "have its owner run: ALTER PUBLICATION {name} ADD TABLE {};",
                self.filters.listed(child, None)
            );
            return Some(Obstacle("is not in the publication", fix));
        }
        let fix = "choose it in tables.include, or leave it out with tables.exclude".into();
        let is_narrowed = match self.filters.configured(child) {
            Some(_) => self.filters.differs(child),
            None => own
                .into_iter()
                .chain(listing_of(self.table, Some(publication)))
                .any(|it| it.is_filtered),
        };
        (is_narrowed || own.is_some_and(|it| it.columns.is_some())).then_some(Obstacle(
            "has a row filter or a column list in the publication that may not be its parent's",
            fix,
        ))
    }
}
