//! Which of the database's tables the configuration chooses. Nothing here does I/O.

use std::collections::HashMap;

use super::{is_reserved, is_wanted};
use crate::config::{Config, Tables};
use crate::model::{Fault, TableName, nearest, or_meant};
use crate::postgres::table_catalog::{Entry, Publication};

/// Every table, with its partitions.
pub struct Family {
    entries: HashMap<u32, Entry>,
    partitions: HashMap<u32, Vec<u32>>,
}

impl Family {
    pub fn new(entries: Vec<Entry>) -> Family {
        let mut partitions: HashMap<_, Vec<_>> = HashMap::new();
        for (parent, oid) in entries.iter().filter_map(|it| Some((it.parent?, it.oid))) {
            partitions.entry(parent).or_default().push(oid);
        }
        Family { entries: entries.into_iter().map(|it| (it.oid, it)).collect(), partitions }
    }

    pub fn find(&self, oid: u32) -> Option<&Entry> {
        self.entries.get(&oid)
    }

    pub fn get(&self, oid: u32) -> &Entry {
        &self.entries[&oid]
    }

    pub fn named(&self, name: &TableName) -> Option<&Entry> {
        self.entries.values().find(|entry| entry.name == *name)
    }

    pub fn ancestors<'a>(&'a self, table: &Entry) -> impl Iterator<Item = &'a Entry> + use<'a> {
        let parent = |table: &Entry| self.find(table.parent?);
        std::iter::successors(parent(table), move |table| parent(table))
    }

    /// The table first.
    pub fn with_partitions<'a>(&'a self, table: &'a Entry) -> Vec<&'a Entry> {
        let mut members = vec![table];
        let mut next = 0;
        while let Some(member) = members.get(next) {
            let partitions = self.partitions.get(&member.oid).into_iter().flatten();
            members.extend(partitions.map(|oid| self.get(*oid)));
            next += 1;
        }
        members
    }

    /// What puts the table itself into the publication, as a number that does not come back.
    pub fn own_listing(table: &Entry, publication: &Publication) -> Option<u32> {
        (publication.is_for_all_tables.then_some(0))
            .or(publication.schemas.get(&table.schema_oid).copied())
            .or(publication.listings.get(&table.oid).map(|listing| listing.oid))
    }

    /// That of the table, or of one that it is a partition of.
    pub fn listing(&self, table: &Entry, publication: &Publication) -> Option<u32> {
        let own = |table| Family::own_listing(table, publication);
        own(table).or_else(|| self.ancestors(table).find_map(own))
    }

    /// A partition's changes come under its root's name if `by_root`, and else under its own.
    pub fn choose(
        &self,
        config: &Config,
        tables: &Tables,
        by_root: bool,
    ) -> Result<Vec<u32>, Fault> {
        tables.named().try_for_each(|name| self.check_named(config, name))?;
        let is_left_out = |table: &Entry| {
            !table.writes_wal || self.ancestors(table).any(|root| tables.excludes(&root.name))
        };
        let is_candidate = |table: &Entry| {
            is_wanted(config, &table.name)
                && (!is_left_out(table) || tables.named().any(|name| *name == table.name))
        };
        let is_sent_as_another = |table: &Entry| {
            self.ancestors(table)
                .any(|it| is_reserved(config, &it.name) || by_root && is_candidate(it))
                || !by_root && self.with_partitions(table)[1..].iter().any(|it| is_candidate(it))
        };
        let mut chosen: Vec<_> = self
            .entries
            .values()
            .filter(|it| is_candidate(it) && !is_sent_as_another(it))
            .collect();
        chosen.sort_by_cached_key(|table| (tables.rank(&table.name), table.name.to_string()));
        let mut topics = HashMap::new();
        for table in &chosen {
            let topic = tables.topic(&table.name);
            if config.bad_events.topic.as_ref() == Some(&topic) {
                return Err(Fault::config(format!(
                    "bad_events.topic is the topic of {}",
                    table.name
                ))
                .fix("give each its own topic"));
            }
            // To Kafka, names that differ only in these two characters collide.
            if let Some(other) = topics.insert(topic.replace('.', "_"), &table.name) {
                return Err(Fault::config(format!(
                    "{other} and {} would share topic {topic}",
                    table.name
                ))
                .why("Rows of one would replace those of the other that have the same key.")
                .fix("rename one, or leave it out with tables.exclude"));
            }
        }
        Ok(chosen.iter().map(|table| table.oid).collect())
    }

    fn check_named(&self, config: &Config, table: &TableName) -> Result<(), Fault> {
        if is_reserved(config, table) {
            return Err(Fault::config(format!(
                "tables.include names {table}, which is an outbox or one of the relay's own"
            ))
            .fix("take it out of the list"));
        }
        if self.named(table).is_some() {
            return Ok(());
        }
        let names: Vec<_> = self.entries.values().map(|entry| entry.name.to_string()).collect();
        let near = nearest(&table.to_string(), names.iter().map(String::as_str));
        Err(Fault::config(format!("tables.include names {table}, which does not exist"))
            .fix(or_meant(near, "create it, or take it out of the list")))
    }
}
