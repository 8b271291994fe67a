//! A configuration in ZooKeeper or at a URL, kept current in the background.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use millrace_net::tls::Connector;
use parking_lot::Mutex;
use tracing::warn;
use zookeeper_client::{Client, Error};

use super::args::AgentArgs;

const RETRY: Duration = Duration::from_secs(2);
const BYTES_MAX: usize = 16 << 20;

type Latest = Arc<Mutex<Option<Vec<u8>>>>;

pub struct Remote {
    pub name: String,
    pub bytes: Vec<u8>,
    latest: Latest,
    backup: Option<PathBuf>,
}

impl Remote {
    /// Takes what has arrived since the last call.
    pub fn has_changed(&mut self) -> bool {
        self.latest.lock().take().filter(|latest| *latest != self.bytes).map(|latest| self.bytes = latest).is_some()
    }

    /// As Flume does, waits for a node that has no configuration yet. `None` if the process is to stop first.
    pub fn wait(mut self, is_stopping: impl Fn() -> bool) -> Option<Self> {
        while !self.has_changed() {
            std::thread::sleep(Some(Duration::from_millis(20)).filter(|_| !is_stopping())?);
        }
        Some(self)
    }

    pub fn zookeeper(servers: &str, path: &str) -> Result<Self> {
        let (latest, name) = (Latest::default(), format!("zookeeper:{path}"));
        let (servers, path, slot) = (servers.to_owned(), path.to_owned(), latest.clone());
        ensure!(path.starts_with('/'), crate::Misuse::error("--zkBasePath must start with `/`"));
        millrace_net::runtime()?.spawn(async move {
            let mut reported = String::new();
            loop {
                let Err(error) = watch(&servers, &path, &slot, &mut reported).await;
                if std::mem::replace(&mut reported, error.to_string()) != reported {
                    warn!("cannot read {path} from ZooKeeper at {servers}: {error}; retrying");
                }
                tokio::time::sleep(RETRY).await;
            }
        });
        Ok(Self { name, bytes: Vec::new(), latest, backup: None })
    }

    /// `index` tells the copies of several URIs apart.
    pub fn http(uri: &str, index: usize, args: &AgentArgs) -> Result<Self> {
        let (name, url) =
            (millrace_topics::without_secrets(uri), reqwest::Url::parse(uri).context("--conf-uri is not a valid URI")?);
        let tls = Connector::for_client(Default::default(), "".as_ref())?;
        let client = millrace_net::http::Client::new(&url, &tls, Duration::from_secs(10), Duration::from_secs(30))?
            .get(&tls)?
            .clone();
        let login = args.conf_user.clone().map(|user| (user, args.conf_password.clone()));
        let request = move || {
            login
                .iter()
                .fold(client.get(url.clone()), |request, (user, password)| request.basic_auth(user, password.as_ref()))
        };
        let number = if index == 0 { String::new() } else { format!(".{index}") };
        let backup =
            args.backup_directory.as_ref().map(|folder| folder.join(format!(".{}{number}.properties", args.name)));
        let runtime = millrace_net::runtime()?;
        let bytes = runtime.block_on(fetch(request())).or_else(|error| {
            let copy = backup.as_ref().and_then(|backup| std::fs::read(backup).ok());
            copy.inspect(|_| warn!("cannot read {name}: {error}; starting from the backup"))
                .ok_or_else(|| anyhow!("cannot read {name}: {error}"))
        })?;
        let (latest, every) = (Latest::default(), Duration::from_secs(args.poll_interval));
        let (slot, shown) = (latest.clone(), name.clone());
        runtime.spawn(async move {
            while !every.is_zero() {
                tokio::time::sleep(every).await;
                match fetch(request()).await {
                    Ok(bytes) => *slot.lock() = Some(bytes),
                    Err(error) => warn!("cannot read {shown}: {error}; going on as before"),
                }
            }
        });
        Ok(Self { name, bytes, latest, backup })
    }

    /// Call it once the configuration has proved good.
    pub fn back_up(&self) {
        use std::io::Write;
        use std::os::unix::fs::OpenOptionsExt;
        let Some(path) = &self.backup else { return };
        let (temporary, mut options) = (path.with_added_extension("new"), std::fs::File::options());
        let file = path
            .parent()
            .map_or(Ok(()), std::fs::create_dir_all)
            .and_then(|()| options.write(true).create(true).truncate(true).mode(0o600).open(&temporary));
        let written = file.and_then(|mut file| file.write_all(&self.bytes).and_then(|()| file.sync_all()));
        if let Err(error) = written.and_then(|()| std::fs::rename(&temporary, path)) {
            warn!("cannot write {}: {error}", path.display());
        }
    }
}

async fn fetch(request: reqwest::RequestBuilder) -> Result<Vec<u8>> {
    let explain = |error: reqwest::Error| anyhow!(millrace_net::explain(&error.without_url()));
    let (mut response, mut bytes) = (request.send().await.map_err(explain)?, Vec::new());
    ensure!(response.status().is_success(), "it answered {}", response.status());
    while let Some(chunk) = response.chunk().await.map_err(explain)? {
        bytes.extend(chunk);
        ensure!(bytes.len() < BYTES_MAX, "a configuration must be smaller than 16 MiB");
    }
    Ok(bytes)
}

/// Follows a node for as long as one session lasts.
async fn watch(
    servers: &str,
    path: &str,
    latest: &Latest,
    reported: &mut String,
) -> Result<std::convert::Infallible, Error> {
    let client = Client::connect(servers).await?;
    loop {
        let (_, watcher) = client.check_and_watch_stat(path).await?;
        let bytes = match client.get_data(path).await {
            Err(Error::NoNode) => Vec::new(),
            read => read?.0,
        };
        reported.clear();
        if bytes.is_empty() {
            warn!("{path} in ZooKeeper is missing or empty; waiting for a configuration there");
        } else {
            *latest.lock() = Some(bytes);
        }
        watcher.changed().await;
    }
}
