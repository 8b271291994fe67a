use std::path::Path;
use std::process::Command;

use super::{Home, Server, conda, curl};
use crate::peers::{are_wanted, cached, free_port, succeed, tool};

/// An SMTP server that shows what it has received.
pub struct Mailpit {
    pub port: u16,
    web: u16,
    _running: (Server, Home),
}

impl Mailpit {
    /// With these further flags, and perhaps a `USER:PASSWORD` that it demands.
    pub fn new(flags: &[&str], login: Option<&str>) -> Option<Self> {
        let mut mailpit = Command::new(conda("mailpit", "mailpit", "1.30.1")?.join("bin/mailpit"));
        let (home, port, web) = (Home::new(), free_port(), free_port());
        mailpit
            .args(["--disable-version-check", "--smtp-disable-rdns", "--block-remote-css-and-fonts", "-d", "mail.db"])
            .args(flags);
        mailpit
            .args(["-l", &format!("127.0.0.1:{web}"), "-s", &format!("127.0.0.1:{port}")])
            .envs(login.map(|login| ("MP_SMTP_AUTH", login)));
        let server = home.spawn(&mut mailpit);
        home.wait_until("Mailpit", || curl(web, "GET", "/readyz", &[]).0 == 200 && crate::peers::is_listening(port));
        Some(Self { port, web, _running: (server, home) })
    }

    /// The answer to a request under `/api/v1/`.
    pub fn get(&self, path: &str) -> Vec<u8> {
        curl(self.web, "GET", &format!("/api/v1/{path}"), &[]).1
    }
}

/// Prometheus's Alertmanager, unpacked from Debian's package, since installing that would start a service.
pub struct Alertmanager {
    pub port: u16,
    _running: (Server, Home),
}

impl Alertmanager {
    pub fn new() -> Option<Self> {
        let (_, mut apt, mut dpkg) = (are_wanted()?, tool("apt-get")?, tool("sh")?);
        let unpack = |folder: &Path| {
            succeed(apt.args(["download", "prometheus-alertmanager"]).current_dir(folder));
            succeed(dpkg.args(["-c", "dpkg-deb -x *.deb ."]).current_dir(folder));
        };
        let folder = cached("alertmanager", &["prometheus-alertmanager"], unpack);
        // It reads its templates from a fixed place.
        let with_its_files = |then: &str| {
            let mut unshare = Command::new("unshare");
            unshare
                .args(["-rm", "sh", "-c", &format!(r#"mount --bind "$0/usr/share" /usr/share && exec {then}"#)])
                .arg(&folder);
            unshare
        };
        if !with_its_files("true").output().is_ok_and(|output| output.status.success()) {
            crate::skipped("allow `unshare -rm`, in which Alertmanager finds its files");
            return None;
        }
        let (mut manager, home, port) =
            (with_its_files(r#""$0/usr/bin/prometheus-alertmanager" "$@""#), Home::new(), free_port());
        home.write("am.yml", "{ route: { receiver: nobody }, receivers: [{ name: nobody }] }");
        manager.args(["--config.file=am.yml", "--storage.path=.", "--cluster.listen-address="]);
        let server = home.spawn(manager.arg(format!("--web.listen-address=127.0.0.1:{port}")));
        home.wait_until("Alertmanager", || curl(port, "GET", "/-/ready", &[]).0 == 200);
        Some(Self { port, _running: (server, home) })
    }
}
