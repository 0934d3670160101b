//! The source of dead letters to replay. It also serves requests to discard them.
//!
//! A round runs between two events of the stream, and a key stays held until its last dead letter
//! is closed. So an event that is written meanwhile queues behind its key's dead letters.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use super::context::{Context, Downstream};
use crate::config::Policy;
use crate::item::{
    AutomaticReplay, FinishedLetter, Item, ItemId, LetterQuery, LetterWork, Mark, Need, Next,
    Request, StateChange,
};
use crate::model::{
    BadEvent, ClosedAs, ColumnDefinition, Failure, Fault, Holds, InjectedBug, LetterRequest,
    OrderingKey, Position, StoredLetter, counted, lock,
};
use crate::plan::{OutboxColumns, StoredRow};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How long requests are served before the stream is read again.
const TIME_SLICE: Duration = Duration::from_secs(1);
/// The same once a missing topic has appeared, so that its new events follow its dead letters. Under
/// the `dead-letter` policy no key is held to keep that order, so there is no limit.
const NEW_TOPIC_TIME_SLICE: Duration = Duration::from_secs(5);
/// The delay after a round made no progress. An attempt can stall the stream for a whole timeout.
const RETRY_DELAY: Duration = Duration::from_secs(5);
/// A letter that was deleted or closed with SQL holds its key until the next recount.
const RECOUNT_INTERVAL: Duration = Duration::from_secs(5);

type Columns = Result<(OutboxColumns, Vec<ColumnDefinition>), Fault>;

pub struct ReplaySource<'a> {
    /// Replays still to be requested: at most one per missing topic, and two more. They outlive the
    /// term.
    automatic: &'a mut Vec<AutomaticReplay>,
    next_poll: Instant,
    next_recount: Instant,
    /// The start of the time slice in which requests are being served.
    serving_since: Option<Instant>,
    has_new_topic: bool,
    round: Option<Round>,
    /// Why a replay last had to wait, so that each reason is logged once.
    last_wait: Option<String>,
}

/// One page of requests.
#[derive(Default)]
struct Round {
    is_announced: bool,
    discards: Vec<LetterRequest>,
    requests: Vec<LetterRequest>,
    letters: VecDeque<StoredLetter>,
    /// The row of the last letter that was peeked, and that letter's number.
    row: Option<(i64, StoredRow)>,
    /// By the outbox's index in the configuration.
    columns: HashMap<usize, Columns>,
    has_progress: bool,
    sent: HashSet<i64>,
    /// The failures that are still to be recorded.
    failed: Vec<(i64, BadEvent)>,
    failed_keys: HashSet<OrderingKey>,
    waiting_keys: HashSet<OrderingKey>,
}

impl<'a> ReplaySource<'a> {
    pub fn new(automatic: &'a mut Vec<AutomaticReplay>, now: Instant) -> Self {
        let mut source = ReplaySource {
            automatic,
            next_poll: now,
            next_recount: now + RECOUNT_INTERVAL,
            serving_since: None,
            has_new_topic: false,
            round: None,
            last_wait: None,
        };
        source.request(AutomaticReplay::NO_LONGER_HELD);
        source
    }

    pub fn request(&mut self, replay: AutomaticReplay) {
        if !self.automatic.contains(&replay) {
            self.automatic.push(replay);
        }
    }

    /// Whether the other sources must wait for this one.
    pub fn is_serving(&self) -> bool {
        self.serving_since.is_some()
    }

    pub fn is_due(&mut self, holds: &Holds, now: Instant) -> bool {
        if holds.is_empty() {
            self.automatic.clear();
            return false;
        }
        !self.automatic.is_empty()
            || now >= self.next_recount
            || holds.open() > 0 && now >= self.next_poll
    }

    pub fn peek<'s>(
        &'s mut self,
        context: &'s Context<'_>,
        downstream: &Downstream<'_>,
        read: Position,
    ) -> Next<'s> {
        if let Some(next) = self.prepare(context, downstream, read) {
            return next;
        }
        let round = self.round.as_ref();
        let (letter, (_, row)) = round
            .and_then(|it| it.letters.front().zip(it.row.as_ref()))
            .expect("`prepare` has made a row");
        let origin = context.origin(letter.position, letter.commit_time_ms);
        let checkpoint = downstream.checkpoint;
        let is_read_again = checkpoint.pending_tables.contains(&letter.outbox)
            && letter.position.lsn < checkpoint.position.lsn;
        let id = match is_read_again {
            true => ItemId::ExistingRowLetter(letter.position.ordinal),
            false => ItemId::Letter(letter.number),
        };
        Next::Item(Item { id, origin, row: row.planned(context.reserved_topics()) })
    }

    /// Returns what comes next, unless that is a dead letter's row.
    fn prepare(
        &mut self,
        context: &Context<'_>,
        downstream: &Downstream<'_>,
        read: Position,
    ) -> Option<Next<'static>> {
        let now = downstream.now.instant;
        let Some(round) = &mut self.round else {
            let query = match self.automatic.first() {
                Some(replay) => LetterQuery::RequestReplays(replay.clone()),
                None if now >= self.next_recount => {
                    LetterQuery::Recount { known: downstream.holds.len(), read }
                }
                None => LetterQuery::Work { before: read },
            };
            return Some(Next::Wait(query.into()));
        };
        if !std::mem::replace(&mut round.is_announced, true) {
            return Some(Next::Mark(Mark::ReplayRound(now)));
        }
        if let Some(LetterRequest { number, ordering_key, .. }) = round.discards.pop() {
            round.has_progress = true;
            let letter = FinishedLetter { number, ordering_key, how: ClosedAs::Discarded };
            return Some(StateChange::LetterFinished(letter).into());
        }
        if let Some(letter) = round.letters.front() {
            let key = &letter.ordering_key;
            let has_failed = round.failed_keys.contains(key)
                && !InjectedBug::ReplayPastFailure.is(context.injected_bug);
            if has_failed || round.waiting_keys.contains(key) {
                round.letters.pop_front();
                return Some(Next::Mark(Mark::NoRecord));
            }
            return match round.make_row(context) {
                Ok(request) => request.map(|request| Next::Wait(request.into())),
                Err(failure) => {
                    self.fail(failure, now);
                    Some(Next::Mark(Mark::NoRecord))
                }
            };
        }
        // Records failures before closing, which would request a held letter that has just failed.
        if !round.failed.is_empty() {
            // A sent letter keeps its request until it is closed, or a crash would lose it.
            let is_answered = |asked: &&LetterRequest| {
                round.failed_keys.contains(&asked.ordering_key)
                    && !round.sent.contains(&asked.number)
            };
            let answered = round.requests.iter().filter(is_answered).copied().collect();
            return Some(Next::Wait(
                LetterQuery::RecordFailures { failed: round.failed.clone(), answered }.into(),
            ));
        }
        if round.has_progress && !downstream.is_checkpointed {
            return Some(Next::Wait(Need::Checkpoint));
        }
        let has_time = self.serving_since.is_some_and(|since| match self.has_new_topic {
            true => {
                now < since + NEW_TOPIC_TIME_SLICE
                    || context.config.bad_events.policy == Policy::DeadLetter
            }
            false => now < since + TIME_SLICE,
        });
        if !(round.has_progress && has_time && downstream.holds.open() > 0) {
            let is_stuck = !round.has_progress && !round.waiting_keys.is_empty();
            self.next_poll = now + if is_stuck { RETRY_DELAY } else { POLL_INTERVAL };
            (self.serving_since, self.has_new_topic) = (None, false);
        }
        self.round = None;
        Some(Next::Mark(Mark::NoRecord))
    }

    /// Passes the letter that was peeked, whose record is queued.
    pub fn advance(&mut self) -> Option<StateChange> {
        let round = self.round.as_mut()?;
        let StoredLetter { number, ordering_key, .. } = round.letters.pop_front()?;
        round.sent.insert(number);
        round.has_progress = true;
        Some(StateChange::LetterFinished(FinishedLetter {
            number,
            ordering_key,
            how: ClosedAs::Replayed,
        }))
    }

    /// Passes the letter that was peeked, which stays open, and the later ones of its key.
    pub fn fail(&mut self, failure: Failure, now: Instant) {
        let Some(round) = &mut self.round else { return };
        let Some(letter) = round.letters.pop_front() else { return };
        match failure {
            Failure::Bad(bad) => {
                round.failed.push((letter.number, bad));
                round.failed_keys.insert(letter.ordering_key);
                round.has_progress = true;
            }
            // The fault may affect only one topic, so the other ordering keys are still tried.
            Failure::Fault(fault) => {
                if round.waiting_keys.is_empty() && self.last_wait.as_ref() != Some(&fault.what) {
                    tracing::warn!("a replay has to wait: {fault}");
                    self.last_wait = Some(fault.what);
                }
                round.waiting_keys.insert(letter.ordering_key);
                if self.serving_since.is_some_and(|since| now >= since + TIME_SLICE) {
                    round.letters.clear();
                }
            }
        }
    }

    pub fn note_requested(&mut self, replay: &AutomaticReplay, now: Instant) {
        self.automatic.retain(|other| other != replay);
        if replay.topic.is_some() {
            (self.next_poll, self.has_new_topic) = (now, true);
        }
    }

    pub fn note_recount(&mut self, now: Instant) {
        self.next_recount = now + RECOUNT_INTERVAL;
    }

    pub fn note_work(
        &mut self,
        LetterWork { discards, replays, letters }: LetterWork,
        now: Instant,
    ) {
        self.serving_since.get_or_insert(now);
        self.round = Some(Round {
            discards,
            requests: replays,
            letters: letters.into(),
            ..Round::default()
        });
    }

    pub fn note_columns(&mut self, outbox: usize, columns: Columns) {
        if let Some(round) = &mut self.round {
            round.columns.insert(outbox, columns);
        }
    }

    pub fn note_failures_recorded(&mut self) {
        if let Some(round) = &mut self.round {
            tracing::warn!(
                "{} failed again, and will stay open",
                counted(round.failed.len() as u64, "dead letter")
            );
            round.failed.clear();
        }
    }
}

impl Round {
    /// Makes the next letter's row, or returns the request that this needs first.
    fn make_row(&mut self, context: &Context<'_>) -> Result<Option<Request>, Failure> {
        let (config, letter) = (context.config, &self.letters[0]);
        let earlier = self.row.take_if(|(number, _)| *number != letter.number).map(|(_, row)| row);
        if self.row.is_some() {
            return Ok(None);
        }
        let columns = match StoredRow::table_outbox_of(config, letter) {
            Some(outbox) => match self.columns.get(&outbox) {
                Some(columns) => Some(columns.as_ref().map_err(Fault::clone)?),
                None => return Ok(Some(Request::OutboxColumns(outbox))),
            },
            None => None,
        };
        let (reserved, exclusions) = (context.reserved_topics(), &lock(context.exclusions));
        let row = StoredRow::of_letter(reserved, exclusions, letter, columns, earlier)?;
        self.row = Some((letter.number, row));
        Ok(None)
    }
}
