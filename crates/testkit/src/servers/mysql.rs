use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use super::{Home, Server, certificates, conda};
use crate::peers::{are_wanted, free_port, succeed, tool};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Make {
    /// Without GTIDs.
    Mysql8,
    /// With GTIDs.
    Mysql9,
    Mariadb,
}

/// A server at UTC+8 that offers TLS. Its user `app`, with the password `s:cr@t`, may read the tables and the log.
pub struct Mysql {
    pub make: Make,
    pub port: u16,
    program: PathBuf,
    flags: Vec<String>,
    server: Option<Server>,
    home: Home,
}

/// Runs a client on a script, and returns what it prints, or what it complains of.
pub fn script(mut client: Command, text: &str) -> Result<String, String> {
    let mut client = client.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut input = client.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || input.write_all(text.as_bytes()));
        client.wait_with_output().unwrap()
    });
    let [out, error] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    if output.status.success() { Ok(out) } else { Err(error) }
}

impl Mysql {
    pub fn shared(make: Make) -> Option<&'static Self> {
        static SHARED: [OnceLock<Option<Mysql>>; 3] = [const { OnceLock::new() }; 3];
        SHARED[make as usize].get_or_init(|| Self::new(make)).as_ref()
    }

    pub fn new(make: Make) -> Option<Self> {
        let (_, _, home, port) = (are_wanted()?, tool("mariadb")?, Home::new(), free_port());
        let folder = home.0.display();
        let mut flags =
            format!("--no-defaults --datadir={folder}/data --innodb-buffer-pool-size=64M --innodb-flush-method=fsync");
        flags += if rustix::process::geteuid().is_root() { " --user=root" } else { "" };
        let (program, own) = match make {
            Make::Mariadb => {
                let install = "--auth-root-authentication-method=normal --skip-test-db --skip-name-resolve";
                succeed(tool("mariadb-install-db")?.args(flags.split(' ')).args(install.split(' ')));
                (tool("mariadbd")?.get_program().into(), "--log-slave-updates --character-set-server=utf8mb4")
            }
            _ => {
                let (name, version) = if make == Make::Mysql8 { ("mysql8", "8.4.2") } else { ("mysql9", "9.6.0") };
                let program = conda(name, "mysql-server", version)?.join("bin/mysqld");
                succeed(Command::new(&program).args(flags.split(' ')).arg("--initialize-insecure"));
                (
                    program,
                    if make == Make::Mysql8 {
                        "--mysqlx=OFF"
                    } else {
                        "--mysqlx=OFF --gtid-mode=ON --enforce-gtid-consistency"
                    },
                )
            }
        };
        certificates(&home.0)?;
        flags += &format!(
            " {own} --port={port} --server-id={port} --socket={folder}/socket --bind-address=127.0.0.1 --skip-name-resolve \
             --performance-schema=OFF --log-bin=log --relay-log=relay --binlog-format=ROW --binlog-row-metadata=FULL --sync-binlog=0 \
             --innodb-flush-log-at-trx-commit=0 --default-time-zone=+08:00 --ssl-cert={folder}/server.pem --ssl-key={folder}/server.key"
        );
        let flags = flags.split(' ').map(str::to_owned).collect();
        let mut server = Self { make, port, program, flags, server: None, home };
        server.start();
        server.sql("SET sql_log_bin = 0; CREATE USER app IDENTIFIED BY 's:cr@t'; GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO app");
        Some(server)
    }

    pub fn start(&mut self) {
        self.server = Some(self.home.spawn(Command::new(&self.program).args(&self.flags)));
        self.home.wait_until("MySQL", || script(self.client(), "SELECT 1").is_ok());
    }

    pub fn kill(&mut self) {
        self.server = None;
    }

    pub fn pid(&self) -> u32 {
        self.server.as_ref().map_or(0, |server| server.child.id())
    }

    pub fn url(&self) -> String {
        format!("mysql://app:s%3Acr%40t@127.0.0.1:{}", self.port)
    }

    pub fn ca(&self) -> PathBuf {
        self.home.0.join("ca.pem")
    }

    /// As root. It prints rows with tabs between their values.
    pub fn client(&self) -> Command {
        let mut client = tool("mariadb").unwrap();
        client
            .args("--no-defaults -uroot -N -B --raw --comments --default-character-set=utf8mb4 -S".split(' '))
            .arg(self.home.0.join("socket"));
        client
    }

    #[track_caller]
    pub fn sql(&self, text: &str) -> String {
        script(self.client(), text).unwrap()
    }
}
