//! Selects the tables to capture, by the configuration's names and patterns. No I/O.

use std::collections::{HashMap, HashSet};

use super::exclusions::ResolvedExclusions;
use super::hierarchy::TableHierarchy;
use super::trouble::{Effect, Trouble};
use super::wanted::{is_reserved, is_wanted};
use crate::config::{Config, Rule, Selector, Tables};
use crate::model::{Fault, Gap, Published, Relatives, TableName, nearest, with_suggestion};
use crate::plan::Shape;
use crate::postgres::table_catalog::Entry;

pub struct TableSelector<'a> {
    pub config: &'a Config,
    pub tables: &'a Tables,
    pub database: &'a str,
    pub hierarchy: &'a TableHierarchy,
    pub resolved: &'a ResolvedExclusions<'a>,
}

impl<'a> TableSelector<'a> {
    pub fn relatives(&self, table: &Entry) -> Relatives {
        self.resolved.relatives((table.oid, &table.name), self.hierarchy.names_above(table))
    }

    pub fn shape(&self, table: &Entry) -> Shape<'a> {
        Shape::new(self.tables, self.database, &table.name, &self.relatives(table))
    }

    /// Fails on a rule that is for none of the `chosen` tables. A misspelt name would publish what the
    /// rule is meant to hide.
    pub fn check_rules(&self, chosen: &[u32], published: &Published) -> Result<(), Fault> {
        if self.tables.rules.is_empty() {
            return Ok(());
        }
        let mut names = Vec::from_iter(self.tables.named().cloned());
        for table in chosen.iter().map(|oid| self.hierarchy.get(*oid)) {
            let Relatives { ancestors, former } = self.relatives(table);
            names.extend(
                self.hierarchy
                    .with_all_below(table)
                    .iter()
                    .map(|it| it.name.clone())
                    .chain(ancestors)
                    .chain(former),
            );
        }
        let is_stray = |selector: &&Selector<TableName>| match selector {
            Selector::Name(name) if published.tables.contains_key(&name.to_string()) => false,
            _ => !names.iter().any(|name| selector.matches(name)),
        };
        let mut rules = self.tables.rules.iter().filter(|rule| !rule.is_optional);
        let Some((Rule { number, .. }, stray)) =
            rules.find_map(|rule| Some((rule, rule.matches.iter().find(is_stray)?)))
        else {
            return Ok(());
        };
        let (stray, names) =
            (stray.to_string(), Vec::from_iter(names.iter().map(TableName::to_string)));
        let fix = "name a table that tables.include chooses. If the table comes later, set optional = true";
        Err(Fault::config(format!(
            "[[tables.rules]] number {number} matches {stray}, and no such table is published"
        ))
        .fix(with_suggestion(nearest(&stray, names.iter().map(String::as_str)), fix)))
    }

    /// The OIDs of the tables to capture. A partition's changes arrive under its root's name if
    /// `by_root`, and otherwise under its own.
    pub fn tables(&self, by_root: bool) -> Result<Vec<u32>, Fault> {
        let TableSelector { config, tables, hierarchy, .. } = *self;
        if let Some(table) = tables.named().find(|name| is_reserved(config, name)) {
            return Err(Fault::config(format!(
                "tables.include names {table}, which is an outbox or one of the relay's own"
            ))
            .fix("take it out of the list"));
        }
        let is_named = |table: &Entry| tables.is_named(&table.name);
        let is_candidate = |table: &Entry| {
            is_wanted(config, &table.name)
                && !self.is_excluded(table)
                && (table.writes_wal || is_named(table))
        };
        let is_left_to_partitions = |table: &Entry| match &hierarchy.with_partitions(table)[1..] {
            // It can have no rows until it gets a partition.
            [] => table.is_partitioned && !is_named(table),
            partitions => partitions.iter().any(|it| is_candidate(it)),
        };
        let is_sent_as_another = |table: &Entry| {
            hierarchy.above(table).iter().any(|it| is_reserved(config, &it.name))
                || by_root && hierarchy.ancestors(table).any(is_candidate)
                || !by_root && is_left_to_partitions(table)
        };
        let mut captured: Vec<_> =
            hierarchy.all().filter(|it| is_candidate(it) && !is_sent_as_another(it)).collect();
        captured.sort_by_cached_key(|table| (tables.rank(&table.name), table.name.to_string()));
        Ok(captured.iter().map(|table| table.oid).collect())
    }

    pub fn shared_topics(&self, chosen: &[u32]) -> HashSet<String> {
        if self.tables.rules.iter().all(|rule| rule.route.is_none()) {
            return HashSet::new();
        }
        let mut seen = HashSet::new();
        let topics = chosen.iter().map(|oid| self.shape(self.hierarchy.get(*oid)).routing.topic);
        topics.filter_map(|topic| seen.replace(topic)).collect()
    }

    /// What is wrong with choosing these tables.
    pub fn troubles(&self, chosen: &[u32], published: &Published) -> Vec<Trouble> {
        let chosen = Vec::from_iter(chosen.iter().map(|oid| self.hierarchy.get(*oid)));
        let of_relatives = chosen.iter().filter_map(|table| {
            let fault = self.check_relatives(table).err()?;
            Some(Trouble::new(&table.name, Effect::Unpublishable, fault))
        });
        self.topic_troubles(&chosen, published).into_iter().chain(of_relatives).collect()
    }

    /// For each `captured` table, its children that are not captured themselves, are not excluded,
    /// and have no nearer captured ancestor.
    pub fn children(&self, captured: &[u32]) -> HashMap<u32, Vec<u32>> {
        let captured = HashSet::<_>::from_iter(captured);
        let mut children: HashMap<_, Vec<_>> = HashMap::new();
        for child in self.hierarchy.all().filter(|it| !it.is_partition && !it.parents.is_empty()) {
            let above = self.hierarchy.above(child);
            let is_left_out = captured.contains(&child.oid)
                || self.is_excluded(child)
                || above.iter().chain([&child]).any(|it| is_reserved(self.config, &it.name));
            if let Some(parent) = above.iter().find(|it| !is_left_out && captured.contains(&it.oid))
            {
                children.entry(parent.oid).or_default().push(child.oid);
            }
        }
        children.values_mut().for_each(|oids| oids.sort_unstable());
        children
    }

    /// A gap for each table that matches a pattern, but is excluded by a former name or parent.
    pub fn formerly_excluded(&self) -> Vec<Gap> {
        let gap = |table: &Entry| {
            let earlier = self.resolved.excluded_as(table.oid, &table.name)?;
            let is_plain = self.hierarchy.above(table).iter().any(|it| self.is_excluded(it));
            let fix =
                "add it to tables.exclude, or name it in tables.include if it may be published";
            let reason =
                format!("it is or may be what was excluded as {earlier}, or a part of that");
            (!is_plain).then(|| Gap::open(&table.name, reason, fix))
        };
        let wanted = self.hierarchy.all().filter(|it| is_wanted(self.config, &it.name));
        let mut gaps = Vec::from_iter(wanted.filter_map(gap));
        gaps.sort_by(|a, b| a.table.cmp(&b.table));
        gaps
    }

    fn is_excluded(&self, table: &Entry) -> bool {
        self.resolved.excluded_as(table.oid, &table.name).is_some()
    }

    fn check_relatives(&self, table: &Entry) -> Result<(), Fault> {
        let partitions = self.hierarchy.with_partitions(table);
        if let Some(partition) = partitions[1..].iter().find(|it| self.is_excluded(it)) {
            return Err(Fault::config(format!(
                "{} is excluded, and is a partition of {}",
                partition.name, table.name
            ))
            .why("PostgreSQL sends its rows under that name, with nothing to tell them apart.")
            .fix("exclude the whole table; or choose the other partitions, under a publication without publish_via_partition_root"));
        }
        let below = self.hierarchy.with_all_below(table);
        let has_own_filter = |it: &&&Entry| {
            (table.is_partitioned || self.tables.rank(&it.name).is_none())
                && self.shape(it).filter() != self.shape(table).filter()
        };
        if let Some(member) =
            below[1..].iter().filter(|_| !self.tables.rules.is_empty()).find(has_own_filter)
        {
            return Err(Fault::config(format!(
                "{} has a row filter of its own, and its rows go out as those of {}",
                member.name, table.name
            ))
            .fix(format!("give the filter to {}", table.name)));
        }
        // A misspelt column would be published, though it was meant to stay private.
        let relatives =
            self.hierarchy.above(table).into_iter().chain(self.hierarchy.with_all_below(table));
        for relative in relatives.filter(|it| it.oid != table.oid) {
            let Some(current) = self.resolved.columns.get(&relative.oid) else { continue };
            let columns = || current.names.values().map(String::as_str);
            let mut named = self.tables.named_columns().filter(|(of, _)| *of == relative.name);
            if let Some((of, column)) = named.find(|(_, name)| columns().all(|it| it != name)) {
                return Err(Fault::config(format!(
                    "[tables] names column {column} of {of}, which has none"
                ))
                .fix(with_suggestion(
                    nearest(column, columns()),
                    "give the name that it has now",
                )));
            }
        }
        Ok(())
    }

    /// Of the tables that would share a topic, one that is already published keeps it.
    fn topic_troubles(&self, chosen: &[&Entry], published: &Published) -> Vec<Trouble> {
        let (mut troubles, mut topics) = (Vec::new(), HashMap::new());
        let is_published = |table: &TableName| published.tables.contains_key(&table.to_string());
        let (old, new): (Vec<&Entry>, Vec<_>) =
            chosen.iter().partition(|it| is_published(&it.name));
        for entry in old.into_iter().chain(new) {
            let (table, routing) = (&entry.name, self.shape(entry).routing);
            let topic = &routing.topic;
            let reserved = [
                ("bad_events.topic", &self.config.bad_events.topic),
                ("tables.transaction_topic", &self.tables.transaction_topic),
            ];
            if let Some((key, _)) = reserved.iter().find(|(_, it)| it.as_ref() == Some(topic)) {
                let fault = Fault::config(format!("{key} is the topic of {table}"));
                troubles.push(Trouble::new(
                    table,
                    Effect::Unpublishable,
                    fault.fix("give each its own topic"),
                ));
            }
            // In Kafka, topic names that differ only in `.` and `_` collide.
            let (first, spelling, has_plain_keys) =
                topics.entry(topic.replace('.', "_")).or_insert((table, topic.clone(), false));
            let collides =
                spelling != topic || !routing.may_share && std::mem::replace(has_plain_keys, true);
            if collides && routing.is_routed() {
                let fault = Fault::config(format!("{first} and {table} would share topic {topic}"))
                    .why("Rows of one would replace those of the other that have the same key.")
                    .fix("set key.table_field in the rule that gives the topic, or unique_keys = true if their keys never collide");
                troubles.push(Trouble::new(table, Effect::Unpublishable, fault));
            } else if collides {
                let fault = Fault::config(format!("{first} and {table} would share topic {topic}"))
                    .why("Rows of one would replace those of the other that have the same key.")
                    .fix("leave one out with tables.exclude, and give it to a relay with another tables.topic_prefix; \
                          or set tables.topic_names = \"unicode\", which renames every topic that has a `_`");
                troubles.push(Trouble::new(table, Effect::Unpublishable, fault));
            }
        }
        troubles
    }

    /// The names in `tables.include` that no table has.
    pub fn missing(&self) -> impl Iterator<Item = &TableName> {
        self.tables.named().filter(|name| self.hierarchy.named(name).is_none())
    }

    /// `kind` is what has that name instead, if anything.
    pub fn trouble_of_missing(
        &self,
        table: &TableName,
        kind: Option<String>,
        published: &Published,
    ) -> Trouble {
        let fault = match kind {
            Some(kind) => Fault::config(format!("tables.include names {table}, which is {kind}"))
                .why("PostgreSQL publishes only the changes of tables.")
                .fix("name the tables that its rows come from, or take it out of the list"),
            None if published.tables.contains_key(&table.to_string()) => Fault::config(format!(
                "tables.include names {table}, which does not exist"
            ))
            .why("It was dropped or renamed.")
            .fix("put its new name into the list, create it again, or take it out of the list"),
            None => {
                let names: Vec<_> =
                    self.hierarchy.all().map(|entry| entry.name.to_string()).collect();
                let near = nearest(&table.to_string(), names.iter().map(String::as_str));
                Fault::config(format!("tables.include names {table}, which does not exist"))
                    .fix(with_suggestion(near, "create it, or take it out of the list"))
            }
        };
        Trouble::new(table, Effect::Missing, fault)
    }
}
