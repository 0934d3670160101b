//! `postrider man`: the text of `--help`, as one manual page per command.

use std::path::{Path, PathBuf};
use std::{fs, io};

use clap_mangen::Man;

use crate::model::{Fault, printable};

/// Sections that the top-level page has in addition to the text of `--help`.
const CLOSING_SECTIONS: &str = include_str!("man.roff");

#[derive(clap::Args)]
pub struct Args {
    /// Where to write, such as /usr/local/share/man/man1
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

pub fn run(args: Args, program: clap::Command) -> Result<(), Fault> {
    let mut program = program.disable_help_subcommand(true);
    program.build();
    fs::create_dir_all(&args.folder)
        .and_then(|()| write_pages(&program, CLOSING_SECTIONS, &args.folder))
        .map_err(|error| {
            let folder = printable(&args.folder.display().to_string());
            Fault::failed(format!("cannot write the manual pages into {folder}: {error}"))
                .fix("name a folder that this user may write to")
        })
}

fn write_pages(command: &clap::Command, closing: &str, folder: &Path) -> io::Result<()> {
    let page = Man::new(command.clone())
        // An empty date would shift the heading's other fields.
        .date("\\&")
        .source(concat!("Postrider ", env!("CARGO_PKG_VERSION")));
    let mut text = Vec::new();
    page.render(&mut text)?;
    text.extend(closing.bytes());
    fs::write(folder.join(page.get_filename()), text)?;
    let see_also = ".SH \"SEE ALSO\"\n.BR postrider (1)\n";
    command.get_subcommands().try_for_each(|below| write_pages(below, see_also, folder))
}
