//! The archive that `cargo package` makes. Compiling it would take minutes, so the test only looks
//! for missing files.

use std::fs;

use regex::Regex;

use super::{VERSION, stdout_of, tool};
use crate::harness::{Folder, files_under, repository};

#[test]
fn the_crate_holds_every_file_that_is_compiled_in_and_its_lock_file_fits() {
    let folder = Folder::new("crate");
    let package = ["package", "--locked", "--offline", "--allow-dirty", "--no-verify"];
    stdout_of(tool(env!("CARGO")).args(package).arg("--target-dir").arg(&*folder));
    let archive = folder.join(format!("package/postrider-{VERSION}.crate"));
    stdout_of(tool("tar").arg("-xf").arg(archive).arg("-C").arg(&*folder));
    let unpacked = folder.join(format!("postrider-{VERSION}"));

    let manifest = unpacked.join("Cargo.toml");
    stdout_of(
        tool(env!("CARGO"))
            .args(["tree", "--locked", "--offline", "--manifest-path"])
            .arg(manifest),
    );
    assert!(unpacked.join("LICENSE").is_file());

    let inclusion = r#"(?:\binclude(?:_str|_bytes)?!\(|#\[path =)\s*(?:"([^"]+)")?"#;
    let inclusion = Regex::new(inclusion).unwrap();
    let mut included = 0;
    for source in files_under(&repository().join("src"), "rs") {
        let packed = unpacked.join(source.strip_prefix(repository()).unwrap());
        let code = fs::read_to_string(&packed).unwrap();
        for found in inclusion.captures_iter(&code) {
            let source = source.display();
            let path = found.get(1).unwrap_or_else(|| panic!("{source} computes a path")).as_str();
            let is_packed = packed.parent().unwrap().join(path).is_file();
            assert!(is_packed, "{source} needs {path}\n  fix: add it to `include` in Cargo.toml");
            included += 1;
        }
    }
    assert!(included > 10, "only {included} inclusions were found");
}
