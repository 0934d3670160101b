//! The binary's commands and flags, parsed from `--help`.

use std::sync::LazyLock;

use crate::harness::{Process, Relay, repository};

pub struct Help {
    /// The command as typed, such as `postrider dlq list`.
    pub words: Vec<String>,
    /// Its flags, including inherited ones, except `--help` and `--version`.
    pub flags: Vec<String>,
    pub commands: Vec<Help>,
}

impl Help {
    pub fn of_program() -> &'static Help {
        static PROGRAM: LazyLock<Help> = LazyLock::new(|| Help::ask(vec!["postrider".into()]));
        &PROGRAM
    }

    fn ask(words: Vec<String>) -> Help {
        let mut command = Relay::command(repository(), &[]);
        let text = Process::run(command.args(&words[1..]).arg("-h")).success().stdout;
        let listed = |heading: &str| {
            let lines = text.lines().skip_while(move |line| *line != heading).skip(1);
            lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>()
        };
        let flags = (text.lines().filter(|line| line.trim_start().starts_with('-')))
            .filter_map(|line| line.split_whitespace().find(|word| word.starts_with("--")))
            .filter(|flag| !["--help", "--version"].contains(flag));
        let commands = (listed("Commands:").into_iter())
            .filter_map(|line| line.split_whitespace().next().filter(|name| *name != "help"))
            .map(|name| Help::ask([&words[..], &[name.into()]].concat()));
        Help { flags: flags.map(String::from).collect(), commands: commands.collect(), words }
    }

    pub fn name(&self) -> &str {
        self.words.last().unwrap()
    }

    pub fn with_subcommands(&self) -> Vec<&Help> {
        std::iter::once(self).chain(self.commands.iter().flat_map(Help::with_subcommands)).collect()
    }
}
