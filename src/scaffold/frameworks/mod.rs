//! The outbox tables that frameworks create, and the keys that give their consumers what they expect.

mod cap;
mod django;
mod eventuate;
mod masstransit;
mod quarkus;
mod spring_modulith;
mod watermill;

use postgres_protocol::escape::escape_identifier;
use strum::{EnumString, IntoStaticStr, VariantArray};

use super::section::Section;
use super::survey::{Column, Table};
use crate::config::spelling;
use crate::model::{Fault, TableName, printable};
use crate::postgres::row_filter::FILTERS_SINCE_VERSION;

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Framework {
    Quarkus,
    Eventuate,
    SpringModulith,
    Cap,
    #[strum(serialize = "masstransit")]
    MassTransit,
    Watermill,
    DjangoOutboxPattern,
}

struct Profile {
    title: &'static str,
    /// The table's schema and name by default.
    table: (&'static str, &'static str),
    /// The columns that every version has, and that together identify the table.
    columns: &'static [&'static str],
    /// Those that only some versions have. They are assumed if there is no table to look at.
    newer_columns: &'static [&'static str],
    /// The ends of the names of the framework's other tables with the same columns.
    other_tables: &'static [&'static str],
    configure: fn(&Found) -> Result<Vec<Section>, Fault>,
    limits: &'static [&'static str],
}

/// What a framework's keys are made for.
struct Found<'a> {
    /// Never empty. All have the framework's columns.
    tables: &'a [Table],
    /// The pattern that `--table` gave.
    pattern: Option<&'a str>,
    /// Whether `--table` was given.
    is_named: bool,
    /// Whether `tables` is the framework's default table, for lack of a real one.
    is_assumed: bool,
    has_row_filters: bool,
}

impl Found<'_> {
    /// How the table spells a column, if it has it.
    fn optional(&self, name: &str) -> Option<&str> {
        self.tables[0].column(name).map(|column| column.name.as_str())
    }

    /// How the table spells one of the profile's `columns`.
    fn column<'a>(&'a self, name: &'a str) -> &'a str {
        self.optional(name).unwrap_or(name)
    }

    /// Like `column`, for SQL.
    fn sql(&self, name: &str) -> String {
        let column = self.column(name);
        if column == name { name.into() } else { escape_identifier(column) }
    }

    fn section(&self, topic: &str) -> Section {
        let table =
            self.pattern.map_or_else(|| spelling::table(&self.tables[0].name), String::from);
        let mut section = Section::new(table, topic);
        section.has_rows = self.tables.iter().any(|table| table.has_rows);
        section
    }
}

impl Framework {
    fn profile(self) -> &'static Profile {
        match self {
            Framework::Quarkus => &quarkus::PROFILE,
            Framework::Eventuate => &eventuate::PROFILE,
            Framework::SpringModulith => &spring_modulith::PROFILE,
            Framework::Cap => &cap::PROFILE,
            Framework::MassTransit => &masstransit::PROFILE,
            Framework::Watermill => &watermill::PROFILE,
            Framework::DjangoOutboxPattern => &django::PROFILE,
        }
    }

    pub fn title(self) -> &'static str {
        self.profile().title
    }

    /// What the records cannot keep, and what must change in the application.
    pub fn limits(self) -> &'static [&'static str] {
        self.profile().limits
    }

    /// The framework that made the table, if that is beyond doubt.
    pub fn of(table: &Table) -> Option<Framework> {
        let is_sure = |it: Framework| it != Framework::Quarkus || quarkus::is_distinct(table);
        Framework::VARIANTS.iter().copied().find(|it| it.fits(table) && is_sure(*it))
    }

    pub fn fits(self, table: &Table) -> bool {
        let name = table.name.name.to_lowercase();
        self.missing_column(table).is_none()
            && !self.profile().other_tables.iter().any(|end| name.ends_with(end))
    }

    fn missing_column(self, table: &Table) -> Option<&'static str> {
        self.profile().columns.iter().copied().find(|name| table.column(name).is_none())
    }

    /// The sections for `tables`. If there are none, for the table as the framework creates it, under
    /// the `wanted` name or its own. `version` is PostgreSQL's, if it is known.
    pub fn sections(
        self,
        tables: &[Table],
        (wanted, pattern): (Option<&TableName>, Option<&str>),
        version: Option<i32>,
    ) -> Result<Vec<Section>, Fault> {
        let profile = self.profile();
        if let Some((table, column)) =
            tables.iter().find_map(|it| Some((it, self.missing_column(it)?)))
        {
            let table = printable(&table.name.to_string());
            return Err(Fault::config(format!(
                "{table} has no column {column}, which the outbox of {} has",
                profile.title
            ))
            .fix("choose another table with --table, or leave --framework out"));
        }
        let column = |name: &&str| Column {
            name: (*name).into(),
            type_name: "text".into(),
            is_primary_key: false,
        };
        let usual = TableName { schema: profile.table.0.into(), name: profile.table.1.into() };
        let assumed = [Table::new(
            wanted.cloned().unwrap_or(usual),
            profile.columns.iter().chain(profile.newer_columns).map(column).collect(),
        )];
        (profile.configure)(&Found {
            tables: if tables.is_empty() { &assumed } else { tables },
            pattern,
            is_named: wanted.is_some(),
            is_assumed: tables.is_empty() && wanted.is_none(),
            has_row_filters: version.is_none_or(|version| version >= FILTERS_SINCE_VERSION),
        })
    }
}
