//! PgBouncer.

use std::net::TcpStream;
use std::process::Command;

use super::{Postgres, chown_to_server};
use crate::harness::process::Kind;
use crate::harness::{Folder, Port, Process, cache};

pub struct Pooler {
    process: Process,
    port: Port,
    folder: Folder,
}

impl Pooler {
    /// Starts PgBouncer in front of `server`, accepting the superuser's login. `settings` are extra
    /// lines for `pgbouncer.ini`.
    pub fn in_front_of(server: &Postgres, settings: &str) -> Pooler {
        let (port, folder) = (Port::reserve(), Folder::new("pgbouncer"));
        let configuration = format!(
            "[databases]\n* = host=127.0.0.1 port={}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = md5\nauth_file = users\n{settings}\n",
            server.port()
        );
        chown_to_server(&folder);
        chown_to_server(&folder.write("pgbouncer.ini", configuration));
        chown_to_server(
            &folder.write("users", format!("\"postgres\" \"{}\"\n", server.password())),
        );
        let installed = cache::installed("pgbouncer");
        let mut command = Command::new(installed.join("pgbouncer"));
        command.current_dir(&*folder).env("LD_LIBRARY_PATH", installed).arg("pgbouncer.ini");
        let process = Process::spawn_as(Kind::Postgres, &command, &folder.join("log"));
        process.wait_until("PgBouncer to start", || TcpStream::connect(port.address()).is_ok());
        Pooler { process, port, folder }
    }

    pub fn address(&self) -> String {
        self.port.address()
    }
}

/// Kills PgBouncer, because it may ignore the SIGQUIT that stops PostgreSQL.
impl Drop for Pooler {
    fn drop(&mut self) {
        self.process.kill();
    }
}
