//! Works out which key a table had when a change was made.
//!
//! The stream marks the columns of the replica identity, but not their order. Under `FULL` it does
//! not mark the key at all. The rest comes from the keys that the relay has seen in the catalog.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use super::{Cell, Change, Fault, Lsn, Relation, ReplicaIdentity, TableName};

/// A column's number, its index in the stream's rows, and its name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyColumn(pub i16, pub usize, pub String);

/// A table's key in the catalog.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CurrentKey {
    pub columns: Vec<KeyColumn>,
    pub is_primary: bool,
    /// The transaction that made its constraint or its index.
    pub xid: u32,
}

impl CurrentKey {
    /// The transaction in which this key took the place of the `earlier` one, if the catalog tells.
    /// A unique index may be older than the key that it follows.
    pub fn replaced(&self, earlier: &[KeyColumn]) -> Option<u32> {
        let is_new = self.is_primary || earlier.is_empty() && !self.columns.is_empty();
        (is_new && !has_same_columns(earlier, &self.columns)).then_some(self.xid)
    }
}

/// A key that the relay has seen in the catalog.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyVersion {
    pub columns: Vec<KeyColumn>,
    /// A change that commits from here on has a later key.
    pub until: Lsn,
    /// The transaction that made the next key, if the catalog told.
    pub replaced_by: Option<u32>,
}

/// Each key is a list of indexes into the relation's columns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RelationKey {
    Known(Vec<usize>),
    /// The key was replaced around the time of the relation's changes, so each one has to be judged.
    Replaced(KeyChange),
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyChange {
    /// `None` if the relation lacks that key's columns.
    earlier: Option<Vec<usize>>,
    later: Option<Vec<usize>>,
    until: Lsn,
    replaced_by: Option<u32>,
    /// Whether one of the relation's changes came from a transaction older than `replaced_by`.
    has_older_change: bool,
}

pub fn unknown_key(table: &TableName) -> Fault {
    Fault::block(format!("the key that {table} had at the time of a change is not known"))
        .why("The WAL does not name it, and the catalog has another by now.")
        .fix("set tables.on_trouble = \"suspend\", which skips such changes and publishes the table's rows again")
}

pub fn has_same_columns(a: &[KeyColumn], b: &[KeyColumn]) -> bool {
    a.iter().map(|it| it.0).eq(b.iter().map(|it| it.0))
}

impl RelationKey {
    /// `versions` start with the last key that was seen before the changes, if one was, and end
    /// with the newest. `columns` are the names that the table has now.
    pub fn of(relation: &Relation, versions: &[KeyVersion], columns: &[String]) -> RelationKey {
        let flagged = Vec::from_iter(
            (0..relation.columns.len()).filter(|at| relation.columns[*at].is_identity),
        );
        let has_identity = relation.identity != ReplicaIdentity::Full && !flagged.is_empty();
        let finder = Finder { relation, columns };
        if has_identity {
            // An index as identity may have more columns than the primary key, which is then the key.
            let is_possible = |key: &Vec<usize>| {
                key.iter().all(|at| flagged.contains(at))
                    && (key.len() == flagged.len()
                        || relation.identity == ReplicaIdentity::Index && !key.is_empty())
            };
            let mut keys = versions.iter().filter_map(|it| finder.find(&[&it.columns]));
            return RelationKey::Known(keys.find(is_possible).unwrap_or(flagged));
        }
        if relation.identity != ReplicaIdentity::Full {
            // Only inserts succeed without an identity, so those rows have the key that came next.
            let keyed = Vec::from_iter(versions.iter().filter(|it| !it.columns.is_empty()));
            let mut keys = keyed.iter().skip(1).chain(keyed.first());
            return keys
                .find_map(|it| finder.find(&[&it.columns]))
                .map_or(RelationKey::Unknown, RelationKey::Known);
        }
        let mut runs = versions.chunk_by(|a, b| has_same_columns(&a.columns, &b.columns));
        let find =
            |run: &[KeyVersion]| finder.find(&Vec::from_iter(run.iter().map(|it| &it.columns)));
        let Some(first) = runs.next() else { return RelationKey::Unknown };
        let (earlier, last) = (find(first), &first[first.len() - 1]);
        match runs.next().map(find) {
            Some(later) if later != earlier => RelationKey::Replaced(KeyChange {
                earlier,
                later,
                until: last.until,
                replaced_by: last.replaced_by,
                has_older_change: false,
            }),
            _ => earlier.map_or(RelationKey::Unknown, RelationKey::Known),
        }
    }
}

struct Finder<'a> {
    relation: &'a Relation,
    columns: &'a [String],
}

impl Finder<'_> {
    /// The indexes of one key, of which `versions` differ only in names and indexes.
    fn find(&self, versions: &[&Vec<KeyColumn>]) -> Option<Vec<usize>> {
        let stream = &self.relation.columns;
        let find = |part: usize| {
            let seen = || versions.iter().map(move |key| &key[part]);
            let KeyColumn(_, index, name) = &versions[0][part];
            let has_stayed = versions.len() > 1 && seen().all(|it| it.1 == *index);
            let is_renamed = seen().any(|it| it.2 != *name);
            let by_name = || seen().find_map(|it| stream.iter().position(|own| own.name == it.2));
            match stream.get(*index) {
                Some(own) if own.name == *name || has_stayed && is_renamed => Some(*index),
                own => by_name().or_else(|| {
                    // It had a name then that the relay has not seen.
                    let own = own.filter(|own| has_stayed || !self.columns.contains(&own.name));
                    own.map(|_| *index)
                }),
            }
        };
        (0..versions[0].len()).map(find).collect()
    }
}

impl KeyChange {
    /// Whether changes from this LSN on may have yet another key.
    pub fn until(&self) -> Lsn {
        self.until
    }

    /// The key of the relation's next change. `None` if it cannot be known.
    ///
    /// The stream describes a table again after each ALTER, so all of a relation's changes have one
    /// key, and each proof rules the other one out for good.
    pub fn key_of(&mut self, change: &Change<'_>, xid: u32) -> Option<&[usize]> {
        let has_null = |key: &mut Vec<usize>| {
            let mut rows = change.before.iter().chain(&change.after);
            rows.any(|row| key.iter().any(|at| row.get(*at) == Some(&Cell::Null)))
        };
        if self.earlier.take_if(has_null).is_some() {
            self.replaced_by = None;
        }
        self.later.take_if(has_null);
        let order = self.replaced_by.map(|by| xid.wrapping_sub(by).cast_signed().cmp(&0));
        let Some(earlier) = &self.earlier else {
            // A change that is older than the later key had a third one.
            self.replaced_by.take_if(|_| order != Some(Ordering::Less));
            return self.later.as_deref().filter(|_| self.replaced_by.is_none());
        };
        match order.filter(|_| self.later.is_some()) {
            // A key that was only dropped stays in use until the relay has seen that.
            None => {}
            Some(Ordering::Less) => self.has_older_change = true,
            Some(Ordering::Greater) if !self.has_older_change => {
                (self.earlier, self.replaced_by) = (None, None);
                return self.later.as_deref();
            }
            // This is the transaction that replaced the key, or one of the two overlapped with it.
            Some(_) if !earlier.is_empty() => return None,
            Some(_) => {}
        }
        self.earlier.as_deref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::RelationColumn;

    const REPLACED_BY: u32 = 100;

    /// Each letter is a column, and a capital one is part of the identity. Each version is the
    /// table's columns and its key. A column's number is its letter's, but `x` is a renamed `a`.
    fn key(identity: ReplicaIdentity, stream: &str, versions: &[(&str, &str)]) -> RelationKey {
        let column = |letter: char| RelationColumn {
            is_identity: letter.is_uppercase(),
            ..RelationColumn::new(letter.to_ascii_lowercase(), 25)
        };
        let table = TableName { schema: "s".into(), name: "t".into() };
        let columns = stream.chars().map(column).collect();
        let version = |(columns, key): &(&str, &str)| {
            let part = |it| {
                KeyColumn(
                    if it == 'x' { 'a' } else { it } as i16,
                    columns.find(it).unwrap(),
                    it.into(),
                )
            };
            let columns = key.chars().map(part).collect();
            KeyVersion { columns, until: Lsn(9), replaced_by: Some(REPLACED_BY) }
        };
        let now =
            Vec::from_iter(versions.last().iter().flat_map(|it| it.0.chars().map(String::from)));
        let relation = Relation { oid: 1, table, identity, columns };
        RelationKey::of(&relation, &Vec::from_iter(versions.iter().map(version)), &now)
    }

    fn known(indexes: &[usize]) -> RelationKey {
        RelationKey::Known(indexes.into())
    }

    #[test]
    fn the_stream_gives_the_columns_of_a_key_and_the_catalog_their_order() {
        use ReplicaIdentity::{Default, Index};
        assert_eq!(key(Default, "AbC", &[("abc", "ca")]), known(&[2, 0]));
        assert_eq!(key(Default, "AbC", &[("abc", "ca"), ("abc", "b")]), known(&[2, 0]));
        assert_eq!(key(Default, "ABc", &[("abc", "a")]), known(&[0, 1]));
        assert_eq!(key(Index, "ABc", &[("abc", "a")]), known(&[0]));
        assert_eq!(key(Default, "A", &[]), known(&[0]));
    }

    #[test]
    fn under_full_a_key_is_found_after_renames_and_dropped_columns() {
        let full = |stream, versions| key(ReplicaIdentity::Full, stream, versions);
        assert_eq!(full("BA", &[("ba", "a"), ("bx", "x")]), known(&[1]));
        assert_eq!(full("BY", &[("ba", "a"), ("bx", "x")]), known(&[1]));
        assert_eq!(full("BA", &[("ba", "a"), ("a", "a")]), known(&[1]));
        assert_eq!(full("AB", &[("ab", "")]), known(&[]));
        assert_eq!(full("AB", &[("abd", "d")]), RelationKey::Unknown);
        assert_eq!(full("AB", &[]), RelationKey::Unknown);
    }

    #[test]
    fn rows_inserted_without_an_identity_have_the_next_key_or_else_the_last() {
        let none = |versions| key(ReplicaIdentity::Default, "ab", versions);
        assert_eq!(none(&[("ab", "a"), ("ab", "b")]), known(&[1]));
        assert_eq!(none(&[("ab", "a"), ("ab", "")]), known(&[0]));
        assert_eq!(none(&[("ab", "")]), RelationKey::Unknown);
    }

    /// The keys of inserts into `(a, b)`, each with its transaction and whether `b` has a value.
    fn keys_as_b_replaces_a(inserts: &[(u32, bool)]) -> Vec<Option<usize>> {
        let RelationKey::Replaced(mut change) =
            key(ReplicaIdentity::Full, "AB", &[("ab", "a"), ("ab", "b")])
        else {
            panic!("the key was not replaced");
        };
        let key = |&(xid, has_b): &(u32, bool)| {
            let row = vec![Cell::Text("1"), has_b.then_some("2").into()];
            change.key_of(&Change::insert(row), xid).map(|key| key[0])
        };
        inserts.iter().map(key).collect()
    }

    #[test]
    fn a_change_near_the_replacement_of_a_key_is_judged_by_its_row_and_its_transaction() {
        assert_eq!(keys_as_b_replaces_a(&[(98, true), (99, true)]), [Some(0); 2]);
        assert_eq!(keys_as_b_replaces_a(&[(101, true), (99, true)]), [Some(1); 2]);
        assert_eq!(keys_as_b_replaces_a(&[(100, false), (100, true), (101, true)]), [Some(0); 3]);
        assert_eq!(keys_as_b_replaces_a(&[(100, true)]), [None]);
        assert_eq!(keys_as_b_replaces_a(&[(99, true), (101, true)]), [Some(0), None]);
    }
}
