//! `postrider completions`

use clap_complete::Shell;

use super::output;
use crate::model::Fault;

#[derive(clap::Args)]
pub struct Args {
    /// The shell to write it for
    shell: Shell,
}

pub fn run(args: Args, mut program: clap::Command) -> Result<(), Fault> {
    let name = program.get_name().to_owned();
    // The generator panics if a write fails, as one to a closed pipe does.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut program, name, &mut script);
    output::bytes(&script)
}
