//! Finds what `tests/servers/install` has installed.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn folder() -> PathBuf {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    if let Some(chosen) = variable("POSTRIDER_DEV_CACHE") {
        return std::path::absolute(chosen).unwrap();
    }
    if rustix::process::geteuid().is_root() {
        return "/var/cache/postrider".into();
    }
    variable("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .unwrap_or_else(|| env::home_dir().expect("HOME is not set").join(".cache"))
        .join("postrider")
}

pub fn installed(part: &str) -> PathBuf {
    let folder = folder();
    assert!(
        folder.join(format!("{part}.ready")).exists(),
        "{part} is not installed in {}\n  fix: run ./dev test once",
        folder.display()
    );
    folder.join(part)
}

/// The Python interpreter that has Confluent's Kafka client installed.
pub fn python() -> Command {
    Command::new(installed("python").join("bin/python"))
}

/// A JVM that starts quickly, stays small, and writes only to its working folder.
pub fn java(heap_megabytes: u32) -> Command {
    let mut java = Command::new("java");
    java.arg(format!("-Xmx{heap_megabytes}m")).args([
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
        "-XX:-UsePerfData",
        "-XX:+UnlockDiagnosticVMOptions",
        "-XX:-BytecodeVerificationRemote",
        "-Djava.io.tmpdir=.",
        // Java 17 would take it from the locale, which a fresh machine lacks.
        "-Dfile.encoding=UTF-8",
        "-Djava.net.preferIPv4Stack=true",
    ]);
    java
}
