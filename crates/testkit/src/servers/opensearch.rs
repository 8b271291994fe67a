use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

use super::{Home, Server, conda, curl};
use crate::peers::{NOBODY, free_port, succeed};

/// One node, which takes requests of up to 1 MiB.
pub struct OpenSearch {
    pub port: u16,
    _running: (Server, Home),
}

impl OpenSearch {
    pub fn shared() -> Option<&'static Self> {
        static SHARED: OnceLock<Option<OpenSearch>> = OnceLock::new();
        SHARED.get_or_init(Self::new).as_ref()
    }

    fn new() -> Option<Self> {
        let (installed, home, port) = (conda("opensearch", "opensearch", "3.5.0")?, Home::new(), free_port());
        // It refuses to run as root, and no other user can reach root's cache.
        let copy = r#"{ cp -al "$0" env || { rm -rf env; cp -a "$0" env; }; } && mkdir -p env/libexec/opensearch/plugins &&
            cp -r env/libexec/opensearch/config . && sed -i '/gc.log/d' config/jvm.options && chmod -R a+rwX config && chmod a+rwx ."#;
        succeed(Command::new("sh").current_dir(&home.0).args(["-c", copy]).arg(installed));
        let settings = format!(
            "network.host: 127.0.0.1\nhttp.port: {port}\ntransport.port: {}\ndiscovery.type: single-node\npath.data: {home}/data
path.logs: {home}/logs\ncluster.routing.allocation.disk.threshold_enabled: false\nhttp.max_content_length: 1mb\n",
            free_port(),
            home = home.0.display()
        );
        home.write("config/opensearch.yml", &settings);
        let mut command = Command::new(home.0.join("env/libexec/opensearch/bin/opensearch"));
        command
            .env("OPENSEARCH_JAVA_HOME", home.0.join("env/lib/jvm"))
            .env("OPENSEARCH_PATH_CONF", home.0.join("config"));
        command
            .env("OPENSEARCH_JAVA_OPTS", "-Xms256m -Xmx256m -XX:TieredStopAtLevel=1")
            .env("OPENSEARCH_TMPDIR", &home.0);
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        let server = home.spawn(&mut command);
        home.wait_until("OpenSearch", || curl(port, "GET", "/_cluster/health?wait_for_status=yellow", &[]).0 == 200);
        Some(Self { port, _running: (server, home) })
    }

    #[track_caller]
    pub fn call(&self, method: &str, path: &str, json: &str) -> String {
        let (status, body) = curl(self.port, method, path, &["-H", "Content-Type: application/json", "-d", json]);
        let body = String::from_utf8_lossy(&body).into_owned();
        assert!(status == 200, "{method} {path}: {status} {body}");
        body
    }
}
