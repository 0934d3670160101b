//! Checks that a commit's markers have reached its partitions.
//!
//! Some Kafka releases confirm a commit but skip the marker of a partition that has no leader. The
//! producer's next marker there then applies to those records too, and it may be an abort. So a
//! transaction begins only after the previous one is known to have ended on every partition.

use std::time::{Duration, Instant};

use super::client::Native;
use super::end_offsets::end_offsets;
use super::written::WrittenOffsets;
use crate::model::{Fault, Side};

/// The wait before the first check. Kafka confirms a commit before it writes the markers. It
/// rejects a transaction that begins in between, and librdkafka then waits 20 ms.
const MARKER_TIME: Duration = Duration::from_millis(2);
const MAX_PAUSE: Duration = Duration::from_millis(200);
/// After this long the producer fails, and the next leader determines the outcome.
const DEADLINE: Duration = Duration::from_secs(10);

/// Blocks until each partition in `committed` has its marker. A partition stays in `committed` if
/// its marker cannot be verified yet, because another producer's older transaction holds back the
/// last stable offset.
pub fn await_markers(producer: &dyn Native, committed: &mut WrittenOffsets) -> Result<(), Fault> {
    let (start, mut pause) = (Instant::now(), MARKER_TIME);
    loop {
        std::thread::sleep(pause);
        let partitions = committed.iter().map(|(topic, partition, _)| (topic, partition));
        let fault = match end_offsets(producer, partitions, DEADLINE / 2) {
            Ok(stable) => {
                let mut lacking = None;
                committed.retain(|topic, partition, ranges| {
                    let stable = stable[&(topic.to_owned(), partition)];
                    if stable == ranges.first() {
                        lacking = Some(format!("partition {partition} of topic {topic}"));
                    }
                    stable <= ranges.first()
                });
                let Some(place) = lacking else { return Ok(()) };
                Fault::wait(
                    Side::Kafka,
                    format!("Kafka confirmed a commit, and {place} has no marker for it"),
                )
            }
            Err(error) => {
                Fault::wait(Side::Kafka, format!("cannot check that a commit is complete: {error}"))
            }
        };
        if start.elapsed() > DEADLINE {
            return Err(fault.why("A later abort could also abort the committed records."));
        }
        pause = (pause * 2).min(MAX_PAUSE);
    }
}
