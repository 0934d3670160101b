//! One temporary folder for the whole program, and the reaper that cleans up after it.
//!
//! Destructors do not run for statics, after Ctrl-C or after SIGKILL. The reaper is a process
//! in a group of its own that waits for this program's end of a pipe to close.

use std::fs::{self, Permissions};
use std::io::{self, PipeWriter, Write};
use std::ops::Deref;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

struct Sandbox {
    root: PathBuf,
    pipe: PipeWriter,
    reaper: Child,
}

static SANDBOX: LazyLock<Sandbox> = LazyLock::new(|| {
    let root = tempfile::Builder::new().prefix("postrider-").tempdir();
    let root = root.expect("cannot make a temporary folder").keep();
    // Under root, PostgreSQL runs as another user, who needs to traverse this folder.
    fs::set_permissions(&root, Permissions::from_mode(0o711)).unwrap();
    let (input, pipe) = io::pipe().unwrap();
    let reaper = Command::new("bash")
        .args(["-c", include_str!("reaper.sh"), "reaper"])
        .arg(&root)
        .stdin(input)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .expect("cannot start bash");
    Sandbox { root, pipe, reaper }
});

pub fn reaper_pipe() -> PipeWriter {
    SANDBOX.pipe.try_clone().unwrap()
}

/// Keeps the reaper from signalling a later process that gets the same id.
pub fn forget(pid: u32) {
    tell_reaper(&format!("forget {pid}\n"));
}

pub fn remove_container_at_exit(id: &str) {
    tell_reaper(&format!("container {id}\n"));
}

pub fn remove_file_at_exit(path: &str) {
    tell_reaper(&format!("file {path}\n"));
}

fn tell_reaper(line: &str) {
    let _ = (&SANDBOX.pipe).write_all(line.as_bytes());
}

/// `prefix` with a number that this program has not used before.
pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    format!("{prefix}{:04}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// A temporary folder.
pub struct Folder(PathBuf);

impl Folder {
    pub fn new(purpose: &str) -> Self {
        let path = SANDBOX.root.join(unique(&format!("{purpose}-")));
        fs::create_dir(&path).unwrap();
        Self(path)
    }

    /// Writes a file atomically, so that a program watching it never reads partial content.
    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.join(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let draft = self.join(unique(".draft"));
        fs::write(&draft, content).unwrap();
        fs::rename(draft, &path).unwrap();
        path
    }
}

impl Deref for Folder {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
