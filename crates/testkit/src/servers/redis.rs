use std::process::Command;

use super::{Home, Server, conda};
use crate::peers::{free_port, is_listening, succeed};

/// It demands the password `secret`.
pub struct Redis {
    pub port: u16,
    programs: std::path::PathBuf,
    _running: (Server, Home),
}

impl Redis {
    pub fn new() -> Option<Self> {
        let (programs, home, port) = (conda("redis", "redis-server", "8.8.0")?.join("bin"), Home::new(), free_port());
        let mut server = Command::new(programs.join("redis-server"));
        server.args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", "", "--requirepass", "secret"]);
        let server = home.spawn(&mut server);
        home.wait_until("Redis", || is_listening(port));
        Some(Self { port, programs, _running: (server, home) })
    }

    pub fn run(&self, command: &str) {
        let mut client = Command::new(self.programs.join("redis-cli"));
        succeed(
            client.args(["-e", "-p", &self.port.to_string()]).env("REDISCLI_AUTH", "secret").args(command.split(' ')),
        );
    }
}
