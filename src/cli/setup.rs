//! `postrider setup`

use std::path::Path;

use super::configuration;
use super::output;
use crate::config::{Config, ExistingRows, Policy};
use crate::kafka::{DEFAULT_REPLICAS, TopicPlan};
use crate::maintain::rights::{self, Acl};
use crate::maintain::setup::{self, Setup, Step, TableNeeds};
use crate::model::{Fault, printable};
use crate::postgres::connect::Connector;
use crate::postgres::{Database, catalog, pauses_sql};

#[derive(clap::Args)]
pub struct Args {
    /// Print the SQL, topics and ACLs for an administrator to create, as a script for psql
    #[arg(long, conflicts_with = "dry_run")]
    print: bool,
    /// Say what is missing, and create nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(args: Args, config_file: Option<&Path>) -> Result<(), Fault> {
    let mut config = configuration::load_if_reachable(config_file).await?;
    if args.print {
        // Turn snapshots off, since the role may be unable to read the tables until the script
        // runs.
        config.tables.iter_mut().for_each(|tables| tables.snapshots = false);
        return print(&config).await;
    }
    let slot = config.postgres.slot.clone();
    let has_snapshots = config.tables.as_ref().is_some_and(|tables| tables.snapshots);
    let setup = Setup::plan(config).await?;
    for step in &setup.steps {
        let what = match step {
            Step::Sql { what, .. } => printable(what),
            Step::Topic(plan) => format!("topic {}", plan.name),
            Step::Slot { .. } => format!("replication slot {slot}"),
            Step::SlotMove => {
                format!("replication slot {slot} on the replica, in place of the primary's")
            }
        };
        if !args.dry_run {
            setup.apply(step).await?;
        }
        output::line(format!("{} {what}", if args.dry_run { "would create" } else { "created" }))?;
    }
    if !args.dry_run {
        setup.verify().await?;
    }
    if setup.leaves_slot && has_snapshots {
        output::line(format!(
            "Slot {slot} is left to the first `postrider run`, which publishes the tables' rows as of its creation."
        ))
    } else if setup.leaves_slot {
        output::line(format!(
            "The outbox has rows, so slot {slot} is left to the first `postrider run`, which follows outbox.existing_rows."
        ))
    } else if setup.steps.is_empty() {
        output::line("Nothing is missing.")
    } else {
        Ok(())
    }
}

async fn print(config: &Config) -> Result<(), Fault> {
    let connector = Connector::new(&config.postgres, &config.name)?;
    let database = Database::connect(&connector).await;
    let role = match &database {
        Ok(database) => catalog::current_user(database).await?,
        Err(fault) => {
            comment(&format!(
                "PostgreSQL was not looked at, so this assumes that nothing exists yet: {}",
                fault.what
            ))?;
            connector.user()?
        }
    };
    let tables = TableNeeds::find(config, database.as_ref().ok()).await?;
    if tables.is_partial {
        comment("Only PostgreSQL can tell which tables a pattern of tables.include chooses, so")?;
        comment("this script omits their publication entries, grants and topics.")?;
    }
    let mut slot = None;
    let mut steps = setup::postgres_steps(config, database.as_ref().ok(), &tables).await?;
    let removes_keys = config.tables.as_ref().is_some_and(|tables| tables.removes_stale_keys);
    if config.bad_events.policy != Policy::Stop && !removes_keys {
        steps.extend(setup::resend_step(config, database.as_ref().ok()).await?);
    }
    for step in steps {
        match step {
            Step::Sql { sql, .. } => output::line(format!("{sql}\n"))?,
            Step::Slot { sql } => slot = Some(sql),
            Step::Topic(_) | Step::SlotMove => {}
        }
    }
    comment("For the role that the relay logs in as:")?;
    output::line(format!("{}\n", rights::grants(config, &tables.names, &role)))?;
    if config.bad_events.policy != Policy::Stop || removes_keys {
        output::line(format!("{}\n", pauses_sql(&config.postgres.schema, &role)))?;
    }
    let publishes_rows =
        config.table_outboxes().any(|outbox| outbox.existing_rows == Some(ExistingRows::Publish));
    match slot {
        Some(_) if publishes_rows && config.postgres.create => {
            comment(
                "The first `postrider run` creates the slot, and publishes the existing rows as of then.",
            )?;
        }
        Some(sql) if config.postgres.replica_url.is_some() => {
            comment(
                "Once the replica has replayed the above, run `postrider setup`. Or run this on the replica:",
            )?;
            comment(&sql)?;
            comment(
                "It ends when the primary runs SELECT pg_log_standby_snapshot(). The relay and",
            )?;
            comment("setup do that for a role with EXECUTE on it, and otherwise wait up to 15 s.")?;
        }
        Some(sql) => {
            comment("The slot sends what is committed after this.")?;
            output::line(format!("{sql}\n"))?;
        }
        None => {}
    }
    comment(&format!("Kafka, for a cluster of {DEFAULT_REPLICAS} or more brokers:"))?;
    let brokers = &config.kafka.brokers;
    for plan in setup::topics(config, &tables) {
        comment(&format!(
            "kafka-topics.sh --bootstrap-server {brokers} --create {}",
            topic_options(&plan)
        ))?;
        if !plan.fallbacks.is_empty() {
            comment("If the cluster's policy refuses that, give only cleanup.policy.")?;
        }
    }
    for acl in rights::acls(config) {
        comment(&format!(
            "kafka-acls.sh --bootstrap-server {brokers} --add --allow-principal User:postrider {}",
            acl_options(&acl)
        ))?;
    }
    Ok(())
}

fn comment(text: &str) -> Result<(), Fault> {
    output::line(format!("-- {}", printable(text)))
}

fn topic_options(plan: &TopicPlan) -> String {
    let replicas = plan.replicas.unwrap_or(DEFAULT_REPLICAS);
    let config: String = plan
        .config_for(replicas)
        .iter()
        .map(|(key, value)| format!(" --config {key}={value}"))
        .collect();
    format!(
        "--topic {} --partitions {} --replication-factor {replicas}{config}",
        plan.name, plan.partitions
    )
}

fn acl_options(acl: &Acl) -> String {
    let operations: String =
        acl.operations.iter().map(|name| format!(" --operation {name}")).collect();
    let pattern = if acl.is_prefix { " --resource-pattern-type prefixed" } else { "" };
    format!("--{} '{}'{pattern}{operations}", acl.resource, acl.name)
}
