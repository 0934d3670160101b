//! A table's key columns and replica identity.

use super::Relation;

/// The replica identity: which columns of the old row the WAL has for an update or a delete.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Identity {
    Nothing,
    Columns(Vec<String>),
    Full,
}

/// A table's columns, replica identity and key, according to the current catalog.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Keying {
    /// The columns that the WAL carries.
    pub columns: Vec<String>,
    pub identity: Identity,
    /// The columns of a record's key. Empty if there is none.
    pub key: Vec<String>,
}

impl Keying {
    /// Returns the indexes of the key columns in rows that may predate a change to the table.
    pub fn places(today: Option<&Keying>, then: &Relation) -> Vec<usize> {
        let flagged: Vec<_> =
            (0..then.columns.len()).filter(|at| then.columns[*at].is_identity).collect();
        let names_a_key = !flagged.is_empty() && flagged.len() < then.columns.len();
        let key = today.and_then(|today| {
            let is_same_identity = match &today.identity {
                Identity::Columns(identity) => today.find(identity, then).is_some_and(|places| {
                    places.len() == flagged.len() && places.iter().all(|at| flagged.contains(at))
                }),
                Identity::Nothing | Identity::Full => false,
            };
            today.find(&today.key, then).filter(|_| is_same_identity || !names_a_key)
        });
        key.unwrap_or(if names_a_key { flagged } else { Vec::new() })
    }

    /// Returns the indexes of the named columns. A column renamed since is matched by its index.
    fn find(&self, names: &[String], then: &Relation) -> Option<Vec<usize>> {
        let renamed = |name: &String| {
            let at = self.columns.iter().position(|column| column == name)?;
            (!self.columns.contains(&then.columns.get(at)?.name)).then_some(at)
        };
        let place = |name: &String| then.columns.iter().position(|column| column.name == *name);
        names.iter().map(|name| place(name).or_else(|| renamed(name))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{RelationColumn, TableName};

    /// Each letter is a column, and a capital one is part of the identity.
    fn places(today: Option<(&str, &str, &str)>, then: &str) -> Vec<usize> {
        let names = |letters: &str| letters.chars().map(String::from).collect::<Vec<_>>();
        let today = today.map(|(columns, identity, key)| Keying {
            columns: names(columns),
            identity: if identity == "*" {
                Identity::Full
            } else {
                Identity::Columns(names(identity))
            },
            key: names(key),
        });
        let column = |letter: char| RelationColumn {
            is_identity: letter.is_uppercase(),
            ..RelationColumn::new(letter.to_ascii_lowercase(), 25)
        };
        let table = TableName { schema: "s".into(), name: "t".into() };
        let then = Relation { oid: 1, table, columns: then.chars().map(column).collect() };
        Keying::places(today.as_ref(), &then)
    }

    #[test]
    fn the_catalog_gives_the_order_of_a_key_and_the_key_under_a_full_identity() {
        assert_eq!(places(Some(("abc", "ca", "ca")), "AbC"), [2, 0]);
        assert_eq!(places(Some(("abc", "ab", "a")), "ABc"), [0]);
        assert_eq!(places(Some(("abc", "*", "b")), "ABC"), [1]);
        assert_eq!(places(Some(("abc", "*", "")), "ABC"), [0; 0]);
    }

    #[test]
    fn an_old_row_keeps_the_key_that_it_had() {
        assert_eq!(places(Some(("abc", "a", "a")), "ABc"), [0, 1]);
        assert_eq!(places(Some(("abc", "*", "c")), "Abc"), [0]);
        assert_eq!(places(None, "aBc"), [1]);
        assert_eq!(places(Some(("axc", "*", "x")), "ABC"), [1]);
        assert_eq!(places(Some(("abcd", "d", "d")), "ABC"), [0; 0]);
    }
}
