//! Runs what a page tells its reader to run.

use std::env;
use std::path::Path;
use std::process::Command;

use crate::harness::*;

/// The fenced blocks that name a language. Their number is fixed, so a new one cannot go untested.
#[track_caller]
pub fn blocks<const N: usize>(page: &'static str, languages: [&str; N]) -> [&'static str; N] {
    let fenced = page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    let (found, code): (Vec<_>, Vec<_>) = fenced.filter(|(name, _)| !name.is_empty()).unzip();
    assert_eq!(found, languages);
    code.try_into().unwrap()
}

/// A reader's shell, with the relay, `psql` and the Python environment on its path.
pub fn shell(folder: &Path, script: &str) -> Command {
    let programs = [relay_binary(), Version::chosen().program("psql")];
    let folders = programs.iter().map(|program| program.parent().unwrap().to_owned());
    let inherited = env::var_os("PATH").unwrap();
    let path = [installed("python").join("bin")].into_iter().chain(folders);
    let mut shell = Command::new("bash");
    shell.current_dir(folder).args(["-euo", "pipefail", "-c", script]);
    for (name, value) in Relay::command(folder, &[]).get_envs() {
        match value {
            Some(value) => shell.env(name, value),
            None => shell.env_remove(name),
        };
    }
    shell.env("PATH", env::join_paths(path.chain(env::split_paths(&inherited))).unwrap());
    shell.env("PYTHONDONTWRITEBYTECODE", "1");
    shell
}
