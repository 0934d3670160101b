//! Reads a payload from a file or from standard input.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::model::Fault;

/// Opens `file`, or standard input if it is `-`.
pub fn open(file: &Path) -> Result<Box<dyn Read>, Fault> {
    Ok(match file.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(File::open(file).map_err(|error| unreadable(file, error))?),
    })
}

pub fn read(file: &Path, max_mebibytes: u64) -> Result<Vec<u8>, Fault> {
    let source = open(file)?;
    let (mut bytes, max_bytes) = (Vec::new(), max_mebibytes << 20);
    match source.take(max_bytes + 1).read_to_end(&mut bytes) {
        Ok(length) if length as u64 <= max_bytes => Ok(bytes),
        Ok(_) => Err(unreadable(file, format!("it is larger than {max_mebibytes} MB"))),
        Err(error) => Err(unreadable(file, error)),
    }
}

pub fn unreadable(file: &Path, cause: impl Display) -> Fault {
    Fault::config(format!("cannot read {}: {cause}", file.display()))
        .fix("name a file that holds one payload, or - for standard input")
}
