//! Checks that topics accept writes now, and keep them if a broker fails. Nothing here does I/O.

use super::report::{Report, Severity, problem};
use crate::kafka::{Partition, Settings};

const SAFE_REPLICAS: usize = 3;
const SAFE_IN_SYNC: usize = 2;
const MAX_NAMED: usize = 5;

pub struct Topic<'a> {
    pub name: &'a str,
    pub partitions: &'a [Partition],
    pub settings: Settings,
}

impl Topic<'_> {
    /// Returns the command that changes one of the topic's settings.
    pub fn alter(&self, assignment: &str) -> String {
        format!("kafka-configs.sh --alter --topic {} --add-config {assignment}", self.name)
    }

    fn replicas(&self) -> usize {
        self.partitions.iter().map(|partition| partition.replicas).min().unwrap_or(0)
    }

    fn required_in_sync(&self) -> Option<usize> {
        self.settings.number("min.insync.replicas")?.try_into().ok()
    }

    fn refuses_writes(&self) -> bool {
        let required = self.required_in_sync().unwrap_or(1);
        self.partitions.iter().any(|it| !it.has_leader || it.in_sync < required.min(it.replicas))
    }
}

struct Rule {
    check: &'static str,
    severity: Severity,
    applies: fn(&Topic<'_>) -> bool,
    problem: &'static str,
    why: &'static str,
    fix: fn(&Topic<'_>) -> String,
}

const RULES: [Rule; 6] = [
    Rule {
        check: "partitions",
        severity: Severity::Error,
        applies: |topic| topic.refuses_writes(),
        problem: "a partition has no leader, or fewer replicas in sync than min.insync.replicas",
        why: "It takes no writes, and all events wait for it.",
        fix: |topic| {
            format!(
                "bring back the brokers that `kafka-topics.sh --describe --topic {}` shows missing",
                topic.name
            )
        },
    },
    Rule {
        check: "replication-factor",
        severity: Severity::Warning,
        applies: |topic| topic.replicas() < SAFE_REPLICAS,
        problem: "there are fewer than 3 replicas",
        why: "The loss of one broker loses events or stops them.",
        fix: |_| {
            "on a cluster of three brokers or more, add replicas with kafka-reassign-partitions.sh"
                .into()
        },
    },
    Rule {
        check: "min-insync-replicas",
        severity: Severity::Warning,
        applies: |topic| topic.required_in_sync().is_some_and(|required| required < SAFE_IN_SYNC),
        problem: "min.insync.replicas is 1",
        why: "An event counts as confirmed when a single broker has it, and the slot then advances past it.",
        fix: |topic| format!("with 3 replicas: {}", topic.alter("min.insync.replicas=2")),
    },
    Rule {
        check: "min-insync-replicas",
        severity: Severity::Warning,
        applies: |topic| {
            topic.required_in_sync().is_some_and(|required| required > topic.replicas())
        },
        problem: "min.insync.replicas is above the number of replicas",
        why: "Depending on their version, brokers refuse every write or settle for the replicas that there are.",
        fix: |topic| {
            format!(
                "add replicas, or {}",
                topic.alter(&format!(
                    "min.insync.replicas={}",
                    topic.replicas().saturating_sub(1).max(1)
                ))
            )
        },
    },
    Rule {
        check: "min-insync-replicas",
        severity: Severity::Warning,
        applies: |topic| {
            topic.replicas() >= SAFE_REPLICAS && topic.required_in_sync() == Some(topic.replicas())
        },
        problem: "min.insync.replicas equals the number of replicas",
        why: "Events stop whenever one broker restarts.",
        fix: |topic| topic.alter(&format!("min.insync.replicas={}", topic.replicas() - 1)),
    },
    Rule {
        check: "unclean-election",
        severity: Severity::Warning,
        applies: |topic| topic.settings.has("unclean.leader.election.enable", "true"),
        problem: "unclean leader election is on",
        why: "A replica that is behind can become the leader, and confirmed events vanish.",
        fix: |topic| topic.alter("unclean.leader.election.enable=false"),
    },
];

/// Reports one finding for each broken rule, however many topics break it.
pub fn check(topics: &[Topic<'_>], report: &mut Report) {
    for rule in RULES.iter().filter(|_| !topics.is_empty()) {
        let broken: Vec<_> = topics.iter().filter(|topic| (rule.applies)(topic)).collect();
        let fault = broken.first().map(|first| {
            let mut names: Vec<_> =
                broken.iter().take(MAX_NAMED).map(|it| it.name.to_owned()).collect();
            names.extend(
                (broken.len() > MAX_NAMED)
                    .then(|| format!("and {} more", broken.len() - MAX_NAMED)),
            );
            let others = if broken.len() > 1 { "; the same for the others" } else { "" };
            problem(format!("{}: {}", rule.problem, names.join(", ")))
                .why(rule.why)
                .fix((rule.fix)(first) + others)
        });
        report.note(rule.check, rule.severity, fault);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The findings for a topic of one partition.
    fn findings(replicas: usize, in_sync: usize, required: usize) -> Vec<(&'static str, Severity)> {
        let partitions = [Partition { id: 0, has_leader: in_sync > 0, replicas, in_sync }];
        let settings = Settings([("min.insync.replicas".into(), required.to_string())].into());
        let mut report = Report::default();
        check(&[Topic { name: "t", partitions: &partitions, settings }], &mut report);
        report.findings.iter().map(|finding| (finding.check, finding.severity)).collect()
    }

    #[test]
    fn three_replicas_with_two_required_are_sound_until_a_second_broker_is_lost() {
        assert_eq!(findings(3, 3, 2), []);
        assert_eq!(findings(3, 2, 2), []);
        assert_eq!(findings(3, 1, 2), [("partitions", Severity::Error)]);
        assert_eq!(findings(3, 0, 2), [("partitions", Severity::Error)]);
    }

    #[test]
    fn requiring_one_replica_or_all_is_a_warning() {
        for required in [1, 3, 4] {
            assert_eq!(findings(3, 3, required), [("min-insync-replicas", Severity::Warning)]);
        }
        assert_eq!(findings(2, 2, 2), [("replication-factor", Severity::Warning)]);
    }
}
