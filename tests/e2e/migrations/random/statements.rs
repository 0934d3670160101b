//! Draws writes and migrations that fit a table as it is now. PostgreSQL may still refuse one.

use fastrand::Rng;

use crate::harness::Database;

const KEYS: i32 = 40;
const TYPES: [&str; 4] = ["integer", "bigint", "text", "mood"];
/// Few names, so that a new column often takes that of a dropped or renamed one.
const NAMES: [&str; 6] = ["id", "a", "b", "c", "d", "e"];

pub struct Table {
    name: &'static str,
    /// Each with its type.
    columns: Vec<(String, String)>,
    labels: Vec<String>,
    primary_key: Option<String>,
    /// Attached or not.
    partitions: Vec<String>,
}

impl Table {
    pub fn read(db: &Database, name: &'static str) -> Table {
        let facts = db.rows(&format!(
            "SELECT 'column', attname::text, format_type(atttypid, NULL) FROM pg_attribute
             WHERE attrelid = to_regclass('{name}') AND attnum > 0 AND NOT attisdropped
             UNION ALL SELECT 'label', enumlabel, '' FROM pg_enum
             UNION ALL SELECT 'key', conname, '' FROM pg_constraint WHERE conrelid = to_regclass('{name}') AND contype = 'p'
             UNION ALL SELECT 'partition', tablename, '' FROM pg_tables WHERE tablename ~ '^{name}_[0-9]$'
             ORDER BY 1, 2"
        ));
        let facts =
            Vec::from_iter(facts.into_iter().map(|row| Vec::from_iter(row.into_iter().flatten())));
        let of = |kind: &'static str| facts.iter().filter(move |it| it[0] == kind);
        Table {
            name,
            columns: of("column").map(|it| (it[1].clone(), it[2].clone())).collect(),
            labels: of("label").map(|it| it[1].clone()).collect(),
            primary_key: of("key").next().map(|it| it[1].clone()),
            partitions: of("partition").map(|it| it[1].clone()).collect(),
        }
    }

    fn value(&self, random: &mut Rng, type_name: &str) -> String {
        match type_name {
            "mood" => format!("'{}'", random.choice(&self.labels).unwrap()),
            _ => format!("'{}'", random.i32(0..KEYS)),
        }
    }

    fn row(&self, random: &mut Rng) -> String {
        let names = Vec::from_iter(self.columns.iter().map(|it| it.0.as_str())).join(", ");
        let values = Vec::from_iter(self.columns.iter().map(|it| self.value(random, &it.1)));
        format!("({names}) VALUES ({})", values.join(", "))
    }

    pub fn write(&self, random: &mut Rng) -> String {
        let name = self.name;
        let Some((column, type_name)) = random.choice(&self.columns) else { return String::new() };
        let one_row = format!(
            "(tableoid, ctid) IN (SELECT tableoid, ctid FROM {name} t ORDER BY md5(t::text || {}) LIMIT 1)",
            random.u16(..)
        );
        match random.u8(..5) {
            0 => format!("DELETE FROM {name} WHERE {one_row};"),
            1 | 2 => format!(
                "UPDATE {name} SET {column} = {} WHERE {one_row};",
                self.value(random, type_name)
            ),
            _ => format!("INSERT INTO {name} {} ON CONFLICT DO NOTHING;", self.row(random)),
        }
    }

    /// Returns the migration's kind and its statements. `role` is the relay's.
    pub fn migration(&self, random: &mut Rng, role: &str) -> (&'static str, String) {
        let (name, alter) = (self.name, format!("ALTER TABLE {}", self.name));
        let (column, type_name) = random.choice(&self.columns).unwrap();
        let other = &random.choice(&self.columns).unwrap().0;
        let (new_name, new_type) = (random.choice(NAMES).unwrap(), random.choice(TYPES).unwrap());
        let drop_key = self
            .primary_key
            .as_ref()
            .map(|it| format!("{alter} DROP CONSTRAINT {it};"))
            .unwrap_or_default();
        let label = random.choice(&self.labels).unwrap();
        let part = random.i32(0..4);
        let (partition, bounds) = (
            format!("{name}_{part}"),
            format!("FOR VALUES FROM ({}) TO ({})", part * 10, part * 10 + 10),
        );
        let kinds = if self.partitions.is_empty() { 17 } else { 25 };
        match random.u8(..kinds) {
            0 => ("add", format!("{alter} ADD {new_name} {new_type};")),
            1 => ("add", format!("{alter} ADD {new_name} {new_type} DEFAULT {};", self.value(random, new_type))),
            2 if self.columns.len() > 2 => ("drop", format!("{alter} DROP {column};")),
            2 | 3 => ("rename", format!("{alter} RENAME {column} TO {new_name};")),
            4 => ("retype", format!("{alter} ALTER {column} DROP DEFAULT, ALTER {column} TYPE {new_type} USING {column}::text::{new_type};")),
            5 => ("rewrite", format!("{alter} ALTER {column} TYPE {type_name} USING (({column}::text::int + 7) % {KEYS})::text::{type_name};")),
            6 => ("replace key", format!("{drop_key} {alter} ADD PRIMARY KEY ({column});")),
            7 => ("replace key", format!("{drop_key} {alter} ADD PRIMARY KEY ({column}, {other});")),
            8 if self.primary_key.is_some() => ("drop key", drop_key),
            8 => ("replace key", format!("{alter} ADD PRIMARY KEY ({column}, {other});")),
            9 => ("enum", format!("ALTER TYPE mood ADD VALUE '{}';", random.i32(0..KEYS))),
            10 => ("enum", format!("ALTER TYPE mood RENAME VALUE '{label}' TO '{}';", random.i32(0..KEYS))),
            11 => ("default", format!("{alter} ALTER {column} SET DEFAULT {};", self.value(random, type_name))),
            12 => {
                let identity = random.choice(["FULL", "FULL", "DEFAULT", "DEFAULT", "NOTHING"]).unwrap();
                let set = |table: &str| format!("ALTER TABLE {table} REPLICA IDENTITY {identity};");
                ("identity", set(name) + &String::from_iter(self.partitions.iter().map(|it| set(it))))
            }
            14 => {
                let writes = self.write(random).replace(name, "away");
                ("rename table", format!("{alter} RENAME TO away; {writes} ALTER TABLE away RENAME TO {name};"))
            }
            13 if random.bool() => ("rights", format!("REVOKE SELECT ON {name} FROM {role};")),
            13 | 15 => ("rights", format!("GRANT SELECT ON {name} TO {role};")),
            16 if self.partitions.is_empty() => (
                "swap",
                format!(
                    "DROP TABLE IF EXISTS retired; CREATE TABLE fresh (LIKE {name} INCLUDING ALL);
                     ALTER TABLE fresh OWNER TO {role}; INSERT INTO fresh SELECT * FROM {name} t WHERE md5(t::text) < 'c';
                     {alter} RENAME TO retired; ALTER TABLE fresh RENAME TO {name};
                     INSERT INTO retired {} ON CONFLICT DO NOTHING;",
                    self.row(random)
                ),
            ),
            16..19 => ("detach", format!("{alter} DETACH PARTITION {partition};")),
            19 if self.partitions.len() > 1 => ("detach", format!("DROP TABLE {partition};")),
            19 | 20 => ("attach", format!("CREATE TABLE {partition} PARTITION OF {name} {bounds}; ALTER TABLE {partition} OWNER TO {role};")),
            _ => ("attach", format!("{alter} ATTACH PARTITION {partition} {bounds};")),
        }
    }
}
