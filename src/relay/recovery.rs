//! Decides whether it is safe to resume from a checkpoint. No I/O.

use crate::config::Config;
use crate::model::{
    Checkpoint, Delivery, Fault, Lsn, Position, Server, Slot, Source, StreamOptions,
};

const ACCEPT_GAP: &str = "run `postrider accept-gap` to resume without them";

/// The relay's identity and the server that it is connected to, to compare with a checkpoint.
pub struct RecoveryContext {
    pub relay: String,
    pub delivery: Delivery,
    pub server: Server,
    pub slot: String,
    /// The stream options that the configuration asks for.
    pub stream_options: StreamOptions,
}

impl RecoveryContext {
    pub fn of(config: &Config, server: Server) -> RecoveryContext {
        let mut publications = vec![config.postgres.publication.clone()];
        publications.extend(config.tables.iter().map(|tables| tables.publication.clone()));
        publications.dedup();
        let (messages, tables) = (config.reads_messages(), config.tables.is_some());
        RecoveryContext {
            relay: config.name.clone(),
            delivery: config.delivery,
            server,
            slot: config.postgres.slot.clone(),
            stream_options: StreamOptions { publications, messages, tables },
        }
    }

    /// The stream options to resume with after `stored`. Only a change of the outboxes' publication
    /// applies at once. The leader applies the other changes when it is safe.
    pub fn stream_options_after(&self, stored: &StreamOptions) -> StreamOptions {
        let wanted = &self.stream_options.publications;
        let kept = stored.publications.iter().enumerate().filter_map(|(place, name)| {
            (Some(name) != wanted.first() && (place > 0 || wanted.contains(name))).then_some(name)
        });
        let publications = wanted.first().into_iter().chain(kept).cloned().collect();
        StreamOptions { publications, ..*stored }
    }

    fn source(&self, stream_options: StreamOptions) -> Source {
        Source {
            system_id: self.server.system_id.clone(),
            timeline: self.server.timeline,
            database: self.server.database.clone(),
            slot: self.slot.clone(),
            replica_started_at: self.server.is_replica.then(|| self.server.started_at.clone()),
            stream_options,
        }
    }

    /// A checkpoint with no position yet. It starts at the slot's position, once that is known.
    pub fn fresh_checkpoint(&self, term: u64, lineage: String) -> Checkpoint {
        Checkpoint {
            relay: self.relay.clone(),
            term,
            lineage,
            delivery: self.delivery,
            source: self.source(self.stream_options.clone()),
            position: Position::default(),
            former_names: Vec::new(),
            pending_tables: Vec::new(),
            outbox_progress: Default::default(),
            coverage: Default::default(),
            members: Default::default(),
            unreadable: None,
            rewound_to: None,
            letter_writes: 0,
            replayed_letters: Vec::new(),
            unpublished: Default::default(),
            tables: Default::default(),
            exclusions: Default::default(),
            suspended: Default::default(),
            diverged: Default::default(),
            former: Default::default(),
            begun_transaction: None,
            outbox_patterns: Vec::new(),
            second_transactional_id: None,
            base: None,
        }
    }

    /// Builds a new leader's first checkpoint from the last one stored. `slot` must have been read
    /// while we held the slot.
    pub fn next_term_checkpoint(
        &self,
        stored: Checkpoint,
        slot: &Slot,
    ) -> Result<Checkpoint, Fault> {
        self.check_stream(&stored, Some(slot))?;
        let position =
            if stored.has_begun() { stored.position } else { Position::at(slot.confirmed) };
        self.check_slot_position(position, slot)?;
        let stream_options = self.stream_options_after(&stored.source.stream_options);
        let same_publications =
            stored.source.stream_options.publications == stream_options.publications;
        if !same_publications && !position.is_between_transactions() {
            return Err(Fault::block(
                "postgres.publication changed in the middle of a transaction",
            )
            .why("Another publication may number that transaction's changes differently.")
            .fix(format!(
                "run with publication {} until it has caught up, then change it",
                stored.source.stream_options.publications.join(", ")
            )));
        }
        Ok(Checkpoint {
            term: stored.term + 1,
            delivery: self.delivery,
            source: self.source(stream_options),
            position,
            unreadable: None,
            second_transactional_id: None,
            coverage: if same_publications { stored.coverage } else { Default::default() },
            members: if same_publications { stored.members } else { Default::default() },
            ..stored
        })
    }

    /// The checkpoint to store if the server has lost WAL that was published. It keeps the relay
    /// blocked after new WAL has passed the checkpoint and hidden the loss.
    pub fn rewind_checkpoint(&self, stored: &Checkpoint, slot: &Slot) -> Option<Checkpoint> {
        let is_rewound =
            stored.position.lsn > slot.wal_end && self.check_stream(stored, Some(slot)).is_ok();
        let (term, rewound_to) = (stored.term + 1, Some(slot.wal_end));
        is_rewound.then(|| Checkpoint { term, rewound_to, ..stored.clone() })
    }

    /// Checks that the checkpoint is this relay's. Call before fencing, since staging may share
    /// production's Kafka cluster.
    pub fn check_owner(&self, stored: &Checkpoint) -> Result<(), Fault> {
        if stored.relay == self.relay {
            return Ok(());
        }
        Err(Fault::block(format!("the checkpoint topic belongs to relay \"{}\"", stored.relay))
            .fix("give each relay a kafka.checkpoint_topic of its own"))
    }

    /// Runs the checks that apply to any checkpoint of ours, even one that is not the latest.
    pub fn check_stream(&self, stored: &Checkpoint, slot: Option<&Slot>) -> Result<(), Fault> {
        self.check_owner(stored)?;
        self.check_source(&stored.source).map_err(|fault| match self.may_be_upgraded(stored, slot) {
            true => fault.fix(format!(
                "if pg_upgrade made this server from that one, run `postrider accept-gap --upgraded-to {}`, \
                 which publishes nothing again. Otherwise check postgres.url",
                self.server.system_id
            )),
            false => fault,
        })?;
        if !stored.has_begun() {
            return slot.map_or(Ok(()), |slot| self.check_valid(slot));
        }
        self.check_history(stored)?;
        if let Some(wal_end) = stored.rewound_to {
            return Err(rewound(stored.position.lsn, wal_end));
        }
        let Some(slot) = slot else {
            let (is_on_replica, was_on_replica) =
                (self.server.is_replica, stored.source.replica_started_at.is_some());
            let cause = if was_on_replica && is_on_replica {
                "It was dropped, the replica was rebuilt, or postgres.replica_url leads to another one"
            } else if was_on_replica {
                "The relay last read it on a replica, to which postgres.replica_url no longer leads"
            } else if stored.source.timeline == self.server.timeline {
                "It was dropped, or this server was restored from a backup"
            } else {
                "This server was promoted or restored without a synced copy of it"
            };
            return Err(Fault::block(format!("replication slot {} does not exist", self.slot))
                .why(format!(
                    "{cause}. Events committed after {} may be lost.",
                    stored.position.lsn
                ))
                .fix(match was_on_replica && !is_on_replica {
                    true => format!(
                        "put postgres.replica_url back. If that replica is gone, {ACCEPT_GAP}"
                    ),
                    false => ACCEPT_GAP.into(),
                }));
        };
        self.check_valid(slot)?;
        // Undecodable WAL is worth retrying with other publications, unless one is yet to be added.
        let (then, wanted) = (&stored.source.stream_options, &self.stream_options.publications);
        let next = self.stream_options_after(then).publications;
        let may_differ = next != then.publications
            || next != *wanted && wanted.iter().all(|name| next.contains(name));
        match &stored.unreadable {
            Some(reason) if !may_differ => Err(unreadable(reason)),
            _ => Ok(()),
        }
    }

    /// `pg_upgrade` gives a new system identifier, continues the LSNs, and from version 17 keeps a
    /// slot that has nothing left to send.
    pub fn may_be_upgraded(&self, stored: &Checkpoint, slot: Option<&Slot>) -> bool {
        let Source { system_id, database, slot: name, .. } = &stored.source;
        *system_id != self.server.system_id
            && (database, name) == (&self.server.database, &self.slot)
            && stored.has_begun()
            && stored.position.is_between_transactions()
            && slot
                .is_some_and(|it| it.invalidated.is_none() && it.confirmed >= stored.position.lsn)
    }

    fn check_source(&self, stored: &Source) -> Result<(), Fault> {
        let server = &self.server;
        let what = if (&stored.system_id, &stored.database) != (&server.system_id, &server.database)
        {
            format!(
                "the checkpoint is for database {} of system {}, and this is another database: {} of system {}",
                stored.database, stored.system_id, server.database, server.system_id
            )
        } else if stored.slot != self.slot {
            format!(
                "the checkpoint is for slot {}, and postgres.slot is {}",
                stored.slot, self.slot
            )
        } else {
            return Ok(());
        };
        Err(Fault::block(what).why("Its position means nothing here.").fix(
            "check postgres.url and postgres.slot, and that no other relay on this Kafka cluster has \
             this name; if the move is meant, run `postrider accept-gap`",
        ))
    }

    /// Checks that the server's timeline history contains the checkpoint. After a fork, a new
    /// timeline reuses LSNs for other transactions.
    fn check_history(&self, stored: &Checkpoint) -> Result<(), Fault> {
        let (then, now) = (stored.source.timeline, self.server.timeline);
        // A replica's stream runs on through a promotion, so a checkpoint can be past the fork. But
        // a server that has not restarted has all that it sent.
        if then == now || stored.source.replica_started_at.as_ref() == Some(&self.server.started_at)
        {
            return Ok(());
        }
        let Some(forks) = &self.server.forks else {
            return Err(Fault::block(format!("the checkpoint is on timeline {then}, and the server lacks the history of its timeline {now}"))
                .why("Without it the relay cannot tell whether this server has all that was published.")
                .fix(format!("restore pg_wal/{now:08X}.history from the WAL archive or a replica, or run `postrider accept-gap`")));
        };
        // A later fork has a lower LSN if a server was promoted before reaching the earlier one.
        let since = forks.iter().skip_while(|(timeline, _)| *timeline != then);
        let what = match since.map(|(_, fork)| *fork).min() {
            Some(fork) if stored.position <= Position::at(fork) => return Ok(()),
            Some(fork) => format!(
                "the checkpoint, at {}, is past the fork at {fork} where timeline {now} left timeline {then}",
                stored.position.lsn
            ),
            None => format!(
                "the checkpoint is on timeline {then}, which timeline {now} does not descend from"
            ),
        };
        Err(Fault::block(what)
            .why("Kafka may hold events that this server never had, and its own could be passed over.")
            .fix("point postgres.url at the true primary, or run `postrider accept-gap` to resume from this one"))
    }

    fn check_valid(&self, slot: &Slot) -> Result<(), Fault> {
        slot.invalidated.map_or(Ok(()), |cause| Err(cause.fault(&self.slot).fix(ACCEPT_GAP)))
    }

    /// Checks that the checkpoint lies between the slot and the end of the WAL. A position is
    /// confirmed to the slot only after it is checkpointed, so the slot cannot be ahead.
    fn check_slot_position(&self, position: Position, slot: &Slot) -> Result<(), Fault> {
        let (name, checkpoint) = (&self.slot, position.lsn);
        if slot.confirmed > checkpoint {
            return Err(Fault::block(format!(
                "replication slot {name} is at {}, ahead of the checkpoint at {checkpoint}",
                slot.confirmed
            ))
            .why("Someone else moved it, or dropped and created it. Events in between are lost to the stream.")
            .fix(ACCEPT_GAP));
        }
        if checkpoint > slot.wal_end {
            return Err(rewound(checkpoint, slot.wal_end));
        }
        // Its rows would be older than the changes that are already published.
        match slot.replayed.filter(|replayed| *replayed < checkpoint) {
            Some(replayed) => Err(Fault::replica_behind(replayed, checkpoint)),
            None => Ok(()),
        }
    }
}

pub fn new_lineage() -> String {
    format!("{:032x}", fastrand::u128(..))
}

fn rewound(checkpoint: Lsn, wal_end: Lsn) -> Fault {
    Fault::block(format!(
        "the checkpoint, at {checkpoint}, is past the end of the WAL, which was found at {wal_end}"
    ))
    .why("The server was restored to an earlier state, and its new events would be passed over.")
    .fix("run `postrider accept-gap` to resume from this server")
}

pub fn unreadable(reason: &str) -> Fault {
    Fault::block(format!("PostgreSQL cannot decode the next part of the WAL: {reason}"))
        .why("A publication covers only what was written while it existed, so creating it again does not help. The events there are lost to the stream.")
        .fix(format!("if postgres.publication was changed, change it back; otherwise {ACCEPT_GAP}"))
}

/// Checks that the dead-letter table has every write that the checkpoint counts. `table_writes` is
/// the table's own count for the checkpoint's lineage.
pub fn check_letters(stored: &Checkpoint, table_writes: i64) -> Result<(), Fault> {
    if table_writes >= stored.letter_writes {
        return Ok(());
    }
    Err(Fault::block("the dead letters' table is older than the checkpoint")
        .why("It was dropped or restored, or a failover lost its last writes. Dead letters may be gone.")
        .fix(format!("check postgres.schema, or {ACCEPT_GAP}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_timeline(timeline: u32, forks: &[(u32, u64)]) -> RecoveryContext {
        let forks = Some(forks.iter().map(|(timeline, lsn)| (*timeline, Lsn(*lsn))).collect());
        RecoveryContext {
            relay: "shop".into(),
            delivery: Delivery::AtLeastOnce,
            server: Server {
                system_id: "1".into(),
                timeline,
                database: "shop".into(),
                forks,
                is_replica: false,
                started_at: "noon".into(),
            },
            slot: "slot".into(),
            stream_options: StreamOptions {
                publications: vec!["publication".into()],
                ..StreamOptions::default()
            },
        }
    }

    fn resumes(now: &RecoveryContext, (lsn, ordinal): (u64, u64), confirmed: u64) -> bool {
        let position = Position { lsn: Lsn(lsn), ordinal };
        let stored = Checkpoint { position, ..on_timeline(2, &[]).fresh_checkpoint(1, "a".into()) };
        let slot = Slot { confirmed: Lsn(confirmed), wal_end: Lsn(900), ..Slot::default() };
        now.next_term_checkpoint(stored, &slot).is_ok()
    }

    #[test]
    fn a_checkpoint_may_stand_on_the_fork_but_not_inside_a_transaction_that_commits_there() {
        let promoted = on_timeline(3, &[(1, 50), (2, 100)]);
        assert!(resumes(&promoted, (99, 7), 90) && resumes(&promoted, (100, 0), 90));
        assert!(!resumes(&promoted, (100, 1), 90) && !resumes(&promoted, (101, 0), 90));
    }

    #[test]
    fn a_checkpoint_past_the_fork_is_good_only_on_the_replica_that_sent_it() {
        let (mut replica, mut promoted) = (on_timeline(1, &[]), on_timeline(2, &[(1, 50)]));
        replica.server.is_replica = true;
        let position = Position::at(Lsn(60));
        let stored = Checkpoint { position, ..replica.fresh_checkpoint(1, "a".into()) };
        assert!(promoted.check_history(&stored).is_ok());
        promoted.server.started_at = "midnight".into();
        assert!(promoted.check_history(&stored).is_err());
    }

    #[test]
    fn the_lowest_fork_since_the_checkpoints_timeline_counts() {
        let promoted_twice = on_timeline(4, &[(1, 50), (2, 100), (3, 80)]);
        assert!(resumes(&promoted_twice, (80, 0), 60) && !resumes(&promoted_twice, (90, 0), 60));
    }

    #[test]
    fn an_older_or_a_sibling_timeline_blocks() {
        assert!(!resumes(&on_timeline(1, &[]), (60, 0), 10));
        assert!(!resumes(&on_timeline(3, &[(1, 500)]), (60, 0), 10));
    }

    #[test]
    fn the_slot_may_be_behind_the_checkpoint_but_not_a_byte_ahead() {
        let same = on_timeline(2, &[(1, 50)]);
        assert!(resumes(&same, (100, 0), 60) && resumes(&same, (100, 3), 100));
        assert!(!resumes(&same, (100, 3), 101));
        assert!(!resumes(&same, (901, 0), 60));
    }
}
