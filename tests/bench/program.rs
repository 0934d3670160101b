//! `./dev bench`. docs/reference/measurements.md has the method.

mod arrival_check;
mod audit;
mod beside_snapshot;
mod chart;
mod debezium;
mod destination;
mod discard;
mod drain;
mod fixture;
#[path = "../harness/mod.rs"]
mod harness;
mod huge_row;
mod letters;
mod live;
mod many_relays;
mod many_tables;
mod meter;
mod orders;
mod plan;
mod results;
mod rig;
mod rows;
mod table;
mod watcher;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;
use std::{fs, thread};

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, ValueEnum, value_parser};
use serde::Serialize;

use fixture::{DataSpec, Fixture, Source};
use plan::{Contender, Method, Program, Workload};
use results::{Figures, Results, Run, Written, rounded};
use rig::Rig;

/// Measures Postrider beside Debezium and beside a reader that discards everything.
/// `./dev bench micro` runs the microbenchmarks instead.
#[derive(Clone, Parser, Serialize)]
#[command(name = "bench", bin_name = "./dev bench")]
struct Options {
    /// Comma-separated. The ratios of bad-events and tenfold need json too [default: all]
    #[arg(long, value_delimiter = ',')]
    workloads: Vec<Workload>,
    /// Comma-separated; exactly-once and at-least-once are Postrider [default: by workload]
    #[arg(long, value_delimiter = ',')]
    contenders: Vec<Contender>,
    /// Events in the main backlogs; the other backlogs and the warm-up scale with it
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u32).range(1_000..=10_000_000))]
    events: u32,
    /// Rounds for every contender [default: 3 for the headline figures, otherwise 1]
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    rounds: Option<u32>,
    /// How long each steady rate is measured
    #[arg(long, default_value_t = 8, value_parser = value_parser!(u32).range(1..=3_600))]
    seconds: u32,
    /// Runs three brokers, each with a replica of every partition
    #[arg(long)]
    three_brokers: bool,
    /// A command to run the relay under, such as "perf record -g". It runs in the output folder
    #[arg(long, value_name = "COMMAND")]
    wrapper: Option<String>,
    /// An environment variable for the relay; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    env: Vec<(String, String)>,
    /// A property for Debezium's connector; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    debezium_set: Vec<(String, String)>,
    /// Replaces the heap and collector options of Debezium's JVM
    #[arg(long, value_name = "OPTIONS", allow_hyphen_values = true)]
    debezium_java: Option<String>,
    /// Where the results go [default: target/bench/<time>]
    #[arg(long, value_name = "FOLDER")]
    output: Option<PathBuf>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

impl Options {
    /// Lists each round's contenders. Their order rotates by one from round to round.
    fn schedule(&self, workload: Workload) -> Vec<(u32, Contender)> {
        let usual = workload.default_contenders();
        let rounds = |who| usual.iter().find(|it| it.0 == who).map_or(1, |it| it.1);
        let mut all = self.contenders.clone();
        if all.is_empty() {
            all.extend(usual.iter().map(|it| it.0));
        }
        all.retain(|&who| workload.supports(who));
        let mut schedule = Vec::new();
        for round in 0.. {
            all.retain(|&who| round < self.rounds.unwrap_or(rounds(who)));
            if all.is_empty() {
                break;
            }
            let turn = all.iter().cycle().skip(round as usize).take(all.len());
            schedule.extend(turn.map(|&who| (round + 1, who)));
        }
        schedule
    }
}

fn main() -> ExitCode {
    let mut options = Options::parse();
    if options.workloads.is_empty() {
        options.workloads = Workload::value_variants().into();
    }
    let mut workloads = options.workloads.clone();
    workloads.retain(|&workload| !options.schedule(workload).is_empty());
    if workloads.is_empty() {
        let message = "none of these contenders can run these workloads";
        Options::command().error(ErrorKind::ArgumentConflict, message).exit();
    }
    let time = jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S");
    let output = options.output.clone().unwrap_or(format!("target/bench/{time}").into());
    fs::create_dir_all(output.join("logs")).expect("cannot make the output folder");
    eprintln!("Results go to {}", output.display());

    let began = Instant::now();
    let rig = Rig::start(options.clone(), output.canonicalize().unwrap());
    let machine = describe_machine(&rig);
    let results = Results { version: 1, machine, options, backlogs: Vec::new(), runs: Vec::new() };
    let mut bench = Bench { rig: &rig, results, began };
    for source in [Source::Outbox, Source::Changes, Source::Snapshot] {
        bench.warm_up(&workloads, source);
    }
    bench.warm_up_steadily(&workloads);
    for workload in workloads {
        bench.measure(workload);
    }
    println!("\n{}\nSaved in {}", table::markdown(&bench.results), output.display());
    let has_failed = bench.results.runs.iter().any(|run| run.failure.is_some());
    if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

fn describe_machine(rig: &Rig) -> String {
    let entry = |file, name| meter::entry(file, name).unwrap_or_default();
    let kibibytes = entry("/proc/meminfo", "MemTotal").trim_end_matches(" kB").parse::<f64>();
    format!(
        "{} cores ({}), {:.0} GB of memory, PostgreSQL {}.",
        thread::available_parallelism().unwrap(),
        entry("/proc/cpuinfo", "model name"),
        kibibytes.unwrap() * 1024.0 / 1e9,
        rig.postgres.admin().text("SHOW server_version").unwrap(),
    )
}

struct Bench<'a> {
    rig: &'a Rig,
    results: Results,
    began: Instant,
}

impl Bench<'_> {
    /// Runs an untimed drain with each contender, so that the JVMs of the broker and of Debezium
    /// have compiled their hot paths.
    fn warm_up(&self, workloads: &[Workload], source: Source) {
        let rig = self.rig;
        let is_timed = |it: &Workload| {
            !matches!(it.method(1), Method::ManyTables | Method::HugeRow(_) | Method::ManyRelays)
        };
        let workloads = workloads.iter().filter(|it| it.spec(1).source == source && is_timed(it));
        let turns: Vec<_> = workloads.flat_map(|&it| rig.options.schedule(it)).collect();
        let mut contenders = Contender::value_variants().to_vec();
        contenders.retain(|&who| who != Contender::Reader && turns.iter().any(|it| it.1 == who));
        if contenders.is_empty() {
            return;
        }
        let fixture = Fixture::new(rig, DataSpec { source, ..DataSpec::PLAIN });
        let backlog = fixture.write_backlog(rig, rig.options.events * 2 / 5);
        for who in contenders {
            self.say(&format!("Warming up: {}", who.title()));
            drain::run(rig, &fixture, &backlog, who, false);
        }
    }

    /// The same at a steady rate. Its small requests and many transactions take other paths.
    fn warm_up_steadily(&self, workloads: &[Workload]) {
        let steady = workloads.iter().filter(|it| matches!(it.method(1), Method::Steady(1..)));
        let turns = Vec::from_iter(steady.flat_map(|&it| self.rig.options.schedule(it)));
        let fixture = Fixture::new(self.rig, DataSpec::PLAIN);
        for &who in Contender::value_variants() {
            let seconds = if who == Contender::ExactlyOnce { 50 } else { 10 };
            if turns.iter().any(|it| it.1 == who) {
                self.say(&format!("Warming up at a steady rate: {}", who.title()));
                live::steady(self.rig, &fixture, who, 1_000, seconds);
            }
        }
    }

    fn measure(&mut self, workload: Workload) {
        let (rig, usual) = (self.rig, self.rig.options.events);
        self.say(workload.title());
        let fixture = &Fixture::new(rig, workload.spec(usual));
        match workload.method(usual) {
            Method::Start => self.run_rounds(workload, |who| live::start(rig, fixture, who)),
            Method::ManyRelays => self.run_rounds(workload, |who| many_relays::run(rig, who)),
            Method::ManyTables => {
                self.run_rounds(workload, |who| many_tables::run(rig, fixture, who))
            }
            Method::HugeRow(bytes) => {
                self.run_rounds(workload, |who| huge_row::run(rig, fixture, who, bytes));
            }
            Method::BesideSnapshot(rows) => {
                let backlog = &fixture.write_backlog(rig, rows);
                self.run_rounds(workload, |who| beside_snapshot::run(rig, fixture, backlog, who));
            }
            Method::Audit(rows) => {
                self.run_rounds(workload, |who| audit::run(rig, fixture, who, rows));
            }
            Method::Letters(count) => {
                self.run_rounds(workload, |who| letters::run(rig, fixture, who, count));
            }
            Method::Steady(rate) => {
                self.run_rounds(workload, |who| {
                    live::steady(rig, fixture, who, rate, rig.options.seconds)
                });
            }
            Method::Drain { events, freeze_broker } => {
                let backlog = &fixture.write_backlog(rig, events);
                self.say(&format!("  wrote {events} events"));
                let payload_bytes = backlog.payload_bytes;
                self.results.backlogs.push(Written { workload, events, payload_bytes });
                let mut pause = None;
                self.run_rounds(workload, |who| match who.program() {
                    Program::Reader => {
                        let best = || discard::best_pause(rig, fixture, backlog);
                        discard::read(
                            rig,
                            fixture,
                            backlog,
                            events,
                            *pause.get_or_insert_with(best),
                        )
                    }
                    _ => drain::run(rig, fixture, backlog, who, freeze_broker),
                });
            }
        }
    }

    /// Runs every scheduled round. A failed run is recorded, and the others continue.
    fn run_rounds(&mut self, workload: Workload, mut run: impl FnMut(Contender) -> Figures) {
        for (round, contender) in self.rig.options.schedule(workload) {
            let (figures, failure) = match catch_unwind(AssertUnwindSafe(|| run(contender))) {
                Ok(figures) => (figures, None),
                Err(panic) => {
                    let text = panic.downcast_ref::<String>().map(String::as_str);
                    let text = text.or(panic.downcast_ref::<&str>().copied());
                    (Figures::new(), Some(text.unwrap_or("a panic").to_owned()))
                }
            };
            let each =
                figures.iter().map(|(it, value)| format!("{} {}", it.title(), rounded(*value)));
            let outcome = failure.clone().unwrap_or(each.collect::<Vec<_>>().join("; "));
            self.say(&format!("  {}: {outcome}", contender.title()));
            self.results.runs.push(Run { workload, contender, round, figures, failure });
            self.save();
        }
    }

    fn save(&self) {
        let files = [
            ("results.json", serde_json::to_string_pretty(&self.results).unwrap()),
            ("results.md", table::markdown(&self.results)),
            ("chart.svg", chart::svg(&self.results)),
        ];
        let draft = self.rig.output.join(".draft");
        for (name, content) in files {
            fs::write(&draft, content).expect("cannot write the results");
            fs::rename(&draft, self.rig.output.join(name)).unwrap();
        }
    }

    fn say(&self, line: &str) {
        let seconds = self.began.elapsed().as_secs();
        eprintln!("{:2}:{:02} {line}", seconds / 60, seconds % 60);
    }
}
