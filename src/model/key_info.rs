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
pub struct KeyInfo {
    /// The columns that the WAL carries.
    pub columns: Vec<String>,
    pub identity: Identity,
    /// The columns of a record's key. Empty if there is none.
    pub key: Vec<String>,
}

impl KeyInfo {
    /// Returns the indexes of the key columns in rows that may predate a change to the table.
    pub fn indexes(current: Option<&KeyInfo>, relation: &Relation) -> Vec<usize> {
        let flagged: Vec<_> =
            (0..relation.columns.len()).filter(|at| relation.columns[*at].is_identity).collect();
        let names_a_key = !flagged.is_empty() && flagged.len() < relation.columns.len();
        let key = current.and_then(|current| {
            let is_same_identity = match &current.identity {
                Identity::Columns(identity) => {
                    current.find(identity, relation).is_some_and(|indexes| {
                        indexes.len() == flagged.len()
                            && indexes.iter().all(|at| flagged.contains(at))
                    })
                }
                Identity::Nothing | Identity::Full => false,
            };
            current.find(&current.key, relation).filter(|_| is_same_identity || !names_a_key)
        });
        key.unwrap_or(if names_a_key { flagged } else { Vec::new() })
    }

    /// Returns the indexes of the named columns. A column renamed since is matched by its index.
    fn find(&self, names: &[String], relation: &Relation) -> Option<Vec<usize>> {
        let renamed = |name: &String| {
            let at = self.columns.iter().position(|column| column == name)?;
            (!self.columns.contains(&relation.columns.get(at)?.name)).then_some(at)
        };
        let index_of =
            |name: &String| relation.columns.iter().position(|column| column.name == *name);
        names.iter().map(|name| index_of(name).or_else(|| renamed(name))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{RelationColumn, TableName};

    /// Each letter is a column, and a capital one is part of the identity.
    fn indexes(current: Option<(&str, &str, &str)>, relation: &str) -> Vec<usize> {
        let names = |letters: &str| letters.chars().map(String::from).collect::<Vec<_>>();
        let current = current.map(|(columns, identity, key)| KeyInfo {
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
        let relation = Relation { oid: 1, table, columns: relation.chars().map(column).collect() };
        KeyInfo::indexes(current.as_ref(), &relation)
    }

    #[test]
    fn the_catalog_gives_the_order_of_a_key_and_the_key_under_a_full_identity() {
        assert_eq!(indexes(Some(("abc", "ca", "ca")), "AbC"), [2, 0]);
        assert_eq!(indexes(Some(("abc", "ab", "a")), "ABc"), [0]);
        assert_eq!(indexes(Some(("abc", "*", "b")), "ABC"), [1]);
        assert_eq!(indexes(Some(("abc", "*", "")), "ABC"), [0; 0]);
    }

    #[test]
    fn an_old_row_keeps_the_key_that_it_had() {
        assert_eq!(indexes(Some(("abc", "a", "a")), "ABc"), [0, 1]);
        assert_eq!(indexes(Some(("abc", "*", "c")), "Abc"), [0]);
        assert_eq!(indexes(None, "aBc"), [1]);
        assert_eq!(indexes(Some(("axc", "*", "x")), "ABC"), [1]);
        assert_eq!(indexes(Some(("abcd", "d", "d")), "ABC"), [0; 0]);
    }
}
