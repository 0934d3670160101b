//! Migrating from Debezium to the relay, and back.

mod comparison_checks;
mod files;
mod options;
mod other_platforms;
mod parity;
mod takeover;
mod takeover_check;
mod transform_options;
mod transform_parity;

use crate::harness::{Folder, Output, Relay};

/// The value that the tests use for every secret.
const SECRET: &str = "hunter2";

/// Imports the file `connector`, and checks that the secret is not printed.
#[track_caller]
fn import(files: &[(&str, &[u8])], flags: &[&str]) -> Output {
    let folder = Folder::new("import");
    for (name, content) in files {
        folder.write(name, content);
    }
    let arguments = [&["import-debezium", "connector"], flags].concat();
    let output = Relay::run(&Relay::command(&folder, &arguments), "");
    assert!(!output.stdout.contains(SECRET) && !output.stderr.contains(SECRET), "{output:#?}");
    output
}

/// The printed configuration, without the comments above it.
fn settings(output: &Output) -> &str {
    output.stdout.split_once("\n\n").unwrap().1
}
