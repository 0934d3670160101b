//! Times how fast a contender moves a backlog into Kafka.
//!
//! A consumer would take CPU from the contender, so only end offsets are sampled while the clock
//! runs. Offsets also count transaction markers, so the records are read afterwards to find the
//! number of events at each sample.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::destination::Offsets;
use crate::harness::{PATIENCE, wait_until};
use crate::meter;
use crate::plan::Contender;
use crate::results::{Figures, Metric};
use crate::rig::{Rig, Running};
use crate::roll::Roll;
use crate::stage::{Backlog, Slot, Stage};

/// The measured part of a drain. It excludes start-up, and the wait for a last, partial batch.
const WINDOW: (f64, f64) = (0.20, 0.95);
const FREEZE: Duration = Duration::from_secs(20);
/// The records are read once the offsets have advanced enough and then stay still for this long.
const QUIET: Duration = Duration::from_millis(700);

pub struct Point {
    pub at: Instant,
    pub events: u32,
    /// The CPU seconds used so far by each process, if known.
    pub cpu: Vec<(Metric, Option<f64>)>,
}

/// Computes the rate and the CPU per event within `WINDOW`. The first point has no events, and the
/// last has all.
pub fn window(points: &[Point]) -> Figures {
    let all = f64::from(points[points.len() - 1].events);
    let reaching = |share| points.iter().position(|it| f64::from(it.events) >= all * share);
    let last = reaching(WINDOW.1).unwrap();
    let (from, to) = (&points[reaching(WINDOW.0).unwrap().min(last - 1)], &points[last]);
    let events = f64::from(to.events - from.events);
    let cpu = from.cpu.iter().zip(&to.cpu).filter_map(|(&(metric, before), &(_, after))| {
        Some((metric, (after? - before?) * 1e6 / events))
    });
    cpu.chain([(Metric::EventsPerSecond, events / (to.at - from.at).as_secs_f64())]).collect()
}

pub fn run(
    rig: &Rig,
    stage: &Stage,
    backlog: &Backlog,
    contender: Contender,
    freeze_broker: bool,
) -> Figures {
    let slot = backlog.copy_slot();
    let start = stage.destination.wait_for_ends();
    let mut roll = Roll::new(contender, stage.shape, backlog.events);
    let good = roll.missing;
    let running = rig.run(contender, stage, &slot);
    let mut watch = Watch::new(rig, stage, &running, &slot, &start);
    let mut before_freeze = None;
    if freeze_broker {
        watch.until(|watch| watch.advance() > 0);
        rig.kafka.freeze(0);
        before_freeze = Some(watch.advance());
        sleep(FREEZE);
        rig.kafka.thaw(0);
    }
    watch.until(|watch| watch.advance() >= good.into() && watch.changed_at.elapsed() > QUIET);

    // Transaction markers may have been counted in place of events that have not arrived yet, so
    // sampling may have to continue.
    let follower = stage.destination.follow(&start);
    let (mut news, mut heard_at) = (vec![0; watch.ends.len()], Instant::now());
    while roll.missing > 0 {
        let Some(arrival) = follower.next_within(QUIET) else {
            assert!(heard_at.elapsed() < PATIENCE, "{} events never arrived", roll.missing);
            continue;
        };
        heard_at = Instant::now();
        if watch.ends[watch.ends.len() - 1][arrival.place] <= arrival.offset {
            watch.until(|watch| watch.ends[watch.ends.len() - 1][arrival.place] > arrival.offset);
            news.resize(watch.ends.len(), 0);
        }
        let note = watch.ends.partition_point(|ends| ends[arrival.place] <= arrival.offset);
        news[note] += u32::from(roll.tick(&arrival));
    }
    let mut points = watch.points;
    let mut events = 0;
    for (point, new) in points.iter_mut().zip(news) {
        events += new;
        point.events = events;
    }
    if good < backlog.events {
        let letters =
            format!("SELECT count(*) FROM postrider.dead_letters WHERE relay = '{}'", slot.name);
        let bad = i64::from(backlog.events - good);
        wait_until("a dead letter for each bad event", || stage.db.number(&letters) == bad);
    }
    let mut figures = match before_freeze {
        Some(sent) => [(Metric::EventsHeldUp, (i64::from(good) - sent).max(0) as f64)].into(),
        None => window(&points),
    };
    figures.insert(Metric::PeakMegabytes, meter::peak_megabytes(running.pid));
    running.stop();
    figures
}

/// Records a `Point` and the end offsets each time that the offsets are seen to change.
struct Watch<'a> {
    stage: &'a Stage,
    running: &'a Running<'a>,
    slot: &'a Slot,
    broker: u32,
    walsender: Option<u32>,
    points: Vec<Point>,
    ends: Vec<Offsets>,
    changed_at: Instant,
}

impl<'a> Watch<'a> {
    fn new(
        rig: &Rig,
        stage: &'a Stage,
        running: &'a Running<'a>,
        slot: &'a Slot,
        start: &Offsets,
    ) -> Self {
        let mut watch = Self {
            stage,
            running,
            slot,
            broker: rig.kafka.process(0).pid(),
            walsender: None,
            points: Vec::new(),
            ends: Vec::new(),
            changed_at: Instant::now(),
        };
        watch.note(start.clone());
        watch
    }

    fn advance(&self) -> i64 {
        let sum = |ends: &Offsets| ends.iter().sum::<i64>();
        sum(&self.ends[self.ends.len() - 1]) - sum(&self.ends[0])
    }

    fn until(&mut self, is_done: impl Fn(&Self) -> bool) {
        // A request for many partitions costs more, so it is made less often.
        let interval = Duration::from_micros(50_000 + 250 * self.ends[0].len() as u64);
        let began = Instant::now();
        while !is_done(self) {
            sleep(interval);
            self.running.assert_alive();
            let stall = began.max(self.changed_at).elapsed();
            assert!(stall < PATIENCE, "the drain stalled at about {} events", self.advance());
            let ends = self.stage.destination.ends();
            if let Some(ends) = ends.filter(|ends| Some(ends) != self.ends.last()) {
                self.note(ends);
                self.walsender = self.walsender.or_else(|| self.slot.walsender());
            }
        }
    }

    fn note(&mut self, ends: Offsets) {
        self.changed_at = Instant::now();
        let cpu = vec![
            (Metric::CpuMicros, Some(self.running.cpu_seconds())),
            (Metric::WalsenderMicros, self.walsender.and_then(meter::cpu_seconds)),
            (Metric::BrokerMicros, meter::cpu_seconds(self.broker)),
        ];
        self.points.push(Point { at: self.changed_at, events: 0, cpu });
        self.ends.push(ends);
    }
}
