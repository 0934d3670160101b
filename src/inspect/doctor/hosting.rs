//! Advice for managed services, where nobody is a superuser and settings are changed outside SQL.

use postgres_protocol::escape::{escape_identifier, escape_literal};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hosting {
    Own,
    /// Includes Aurora.
    Rds,
    CloudSql,
}

impl Hosting {
    /// Detects the service from a role that it creates.
    pub fn from_role(role: Option<&str>) -> Hosting {
        match role {
            Some("rds_superuser") => Hosting::Rds,
            Some("cloudsqlsuperuser") => Hosting::CloudSql,
            _ => Hosting::Own,
        }
    }

    /// Returns instructions for changing a setting that takes effect on reload.
    pub fn set(self, name: &str, value: &str) -> String {
        match self {
            Hosting::Own => format!(
                "ALTER SYSTEM SET {name} = {}; SELECT pg_reload_conf();",
                escape_literal(value)
            ),
            Hosting::Rds => format!("set {name} to {value} in the parameter group"),
            Hosting::CloudSql => format!("set the database flag {name} to {value}"),
        }
    }

    pub fn set_and_restart(self, name: &str, value: &str) -> String {
        match self {
            Hosting::Own => format!("ALTER SYSTEM SET {name} = {value}; and restart PostgreSQL"),
            _ => format!("{}, and restart the instance", self.set(name, value)),
        }
    }

    pub fn enable_logical_wal(self) -> String {
        match self {
            Hosting::Own => self.set_and_restart("wal_level", "logical"),
            Hosting::Rds => self.set_and_restart("rds.logical_replication", "1"),
            Hosting::CloudSql => self.set_and_restart("cloudsql.logical_decoding", "on"),
        }
    }

    pub fn allow_replication(self, role: &str) -> String {
        let role = escape_identifier(role);
        match self {
            Hosting::Own => format!("ALTER ROLE {role} REPLICATION;"),
            Hosting::Rds => format!("GRANT rds_replication TO {role};"),
            Hosting::CloudSql => {
                format!("as a member of cloudsqlsuperuser: ALTER ROLE {role} REPLICATION;")
            }
        }
    }
}
