//! The partition and inheritance hierarchy of tables. No I/O.

use std::collections::{HashMap, HashSet};

use crate::model::TableName;
use crate::postgres::table_catalog::{Entry, Publication};

pub struct TableHierarchy {
    entries: HashMap<u32, Entry>,
    /// The partitions or the children of each table. No table has both.
    below: HashMap<u32, Vec<u32>>,
}

impl TableHierarchy {
    pub fn new(entries: Vec<Entry>) -> TableHierarchy {
        let mut below: HashMap<_, Vec<_>> = HashMap::new();
        for entry in &entries {
            entry
                .parents
                .iter()
                .for_each(|parent| below.entry(*parent).or_default().push(entry.oid));
        }
        below.values_mut().for_each(|oids| oids.sort_unstable());
        TableHierarchy { entries: entries.into_iter().map(|it| (it.oid, it)).collect(), below }
    }

    pub fn all(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    pub fn find(&self, oid: u32) -> Option<&Entry> {
        self.entries.get(&oid)
    }

    pub fn get(&self, oid: u32) -> &Entry {
        &self.entries[&oid]
    }

    pub fn named(&self, name: &TableName) -> Option<&Entry> {
        self.all().find(|entry| entry.name == *name)
    }

    /// The tables that `table` is a partition of, nearest first.
    pub fn ancestors<'a>(&'a self, table: &'a Entry) -> impl Iterator<Item = &'a Entry> {
        self.above(table).into_iter().filter(|_| table.is_partition)
    }

    /// The tables that `table` is a partition of or inherits from, nearest first.
    pub fn above<'a>(&'a self, table: &'a Entry) -> Vec<&'a Entry> {
        self.reachable(table, |it| &it.parents).split_off(1)
    }

    pub fn names_above(&self, table: &Entry) -> Vec<TableName> {
        self.above(table).iter().map(|it| it.name.clone()).collect()
    }

    /// The table first, then its partitions at every level.
    pub fn with_partitions<'a>(&'a self, table: &'a Entry) -> Vec<&'a Entry> {
        if table.is_partitioned { self.with_all_below(table) } else { vec![table] }
    }

    /// The table first, then its partitions or its children.
    pub fn with_all_below<'a>(&'a self, table: &'a Entry) -> Vec<&'a Entry> {
        self.reachable(table, |it| self.below.get(&it.oid).map_or(&[], Vec::as_slice))
    }

    fn reachable<'a>(
        &'a self,
        table: &'a Entry,
        next: impl Fn(&'a Entry) -> &'a [u32],
    ) -> Vec<&'a Entry> {
        let (mut found, mut seen) = (vec![table], HashSet::new());
        let mut done = 0;
        while let Some(&table) = found.get(done) {
            let new = next(table).iter().filter(|oid| seen.insert(**oid));
            found.extend(new.filter_map(|oid| self.find(*oid)));
            done += 1;
        }
        found
    }

    /// The OID of the catalog entry that publishes the table itself, or 0 for `FOR ALL TABLES`. A
    /// table that is removed and added again gets a new entry.
    pub fn own_listing(table: &Entry, publication: &Publication) -> Option<u32> {
        (publication.is_for_all_tables.then_some(0))
            .or(publication.schemas.get(&table.schema_oid).copied())
            .or(publication.listings.get(&table.oid).map(|listing| listing.oid))
    }

    /// The `own_listing` of the table, or of a table that it is a partition of.
    pub fn listing(&self, table: &Entry, publication: &Publication) -> Option<u32> {
        let own = |table| TableHierarchy::own_listing(table, publication);
        let listing = own(table).or_else(|| self.ancestors(table).find_map(own));
        listing.filter(|_| !self.is_excepted(table, publication))
    }

    /// Whether the table or one that it is a partition of is in the publication's `EXCEPT` list.
    pub fn is_excepted(&self, table: &Entry, publication: &Publication) -> bool {
        let mut tables = self.ancestors(table).chain([table]);
        tables.any(|it| publication.exceptions.contains(&it.oid))
    }
}

/// The table as publication SQL names it. ONLY omits inheritance children, which may have no
/// replica identity. Partitions are still included.
pub fn listed(table: &Entry) -> String {
    format!("ONLY {}", table.name.quoted())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exception_takes_a_table_and_its_partitions_out_of_a_publication_of_all_tables() {
        let entry = |oid: u32, parents: Vec<u32>| Entry {
            oid,
            name: TableName { schema: "public".into(), name: format!("t{oid}") },
            schema_oid: 1,
            is_partitioned: oid == 1,
            is_partition: !parents.is_empty(),
            writes_wal: true,
            has_had_children: oid == 1,
            is_ours: true,
            parents,
        };
        let hierarchy =
            TableHierarchy::new(vec![entry(1, vec![]), entry(2, vec![1]), entry(3, vec![])]);
        let publication = Publication {
            is_for_all_tables: true,
            exceptions: [1].into(),
            ..Publication::default()
        };
        let listings = [1, 2, 3].map(|oid| hierarchy.listing(hierarchy.get(oid), &publication));
        assert_eq!(listings, [None, None, Some(0)]);
    }
}
