//! The HTTP API from the command line: through the control socket, or on the catalog alone when nothing runs.

pub mod user;

use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use millrace_alerts::Desk;
use millrace_pipeline::{Pipeline, Problems, Secrets};
use millrace_runtime::ConfigFile;
use millrace_runtime::control::{self, Admin, Reply, Request};
use millrace_server::Manager;
use millrace_topics::SystemClock;
use serde_json::Value;

use crate::cli::{FolderArgs, ReportFormat};
use crate::folder::{Client, refused, unexpected};
use crate::{Misuse, grid, stages};

#[derive(Args)]
pub struct ApiArgs {
    #[command(flatten)]
    folder: FolderArgs,
    #[arg(value_parser = ["GET", "POST", "PUT", "PATCH", "DELETE"], ignore_case = true)]
    method: String,
    /// Such as `status`, which stands for `/api/v1/status`; `openapi.json` lists them all
    path: String,
    /// JSON, or YAML for `import`; `-` is standard input
    body: Option<String>,
}

pub struct Api {
    folder: PathBuf,
    config: Option<PathBuf>,
    /// Set while this process holds the folder.
    held: Option<Manager>,
}

impl Api {
    pub fn new(args: &FolderArgs) -> Result<Self> {
        Ok(Self { folder: Client::new(args)?.path, config: args.config.clone(), held: None })
    }

    /// For calls that read topics. If nothing runs in the folder, this process holds it from now on.
    pub fn with_topics(args: &FolderArgs) -> Result<Self> {
        let (mut api, mut client) = (Self::new(args)?, Client::new(args)?);
        client.status()?;
        let Some(store) = client.opened() else { return Ok(api) };
        match api.manager()? {
            _ if api.config.is_none() => {
                return Err(Misuse::error("nothing runs in that folder, so give its configuration with -c FILE"));
            }
            (_, true) => {
                return Err(anyhow!(
                    "a cluster's tables are read through a running worker, and none runs in {}",
                    api.folder.display()
                ));
            }
            (manager, false) => api.held.insert(manager).lend(Admin::new(store, Arc::new(SystemClock))),
        }
        Ok(api)
    }

    /// With whether it is a cluster's.
    fn manager(&self) -> Result<(Manager, bool)> {
        // A mistake elsewhere in the file must not keep anyone from their account.
        let read = |file: ConfigFile| {
            file.bytes().map(|bytes| Pipeline::from_yaml(bytes, &file.base(), Secrets::Read, &mut Problems::default()))
        };
        let pipeline =
            self.config.as_deref().map(ConfigFile::open).map(read).transpose().map_err(Misuse)?.unwrap_or_default();
        let (manager, is_clustered) =
            (Manager::new(stages(Desk::default()), Desk::default()), pipeline.cluster.is_some());
        manager.offline(pipeline, &self.folder).map_err(Misuse::error)?;
        Ok((manager, is_clustered))
    }

    fn offline(&self, method: &str, path: &str, body: &[u8]) -> Result<(u16, Vec<u8>)> {
        if let Some(manager) = &self.held {
            return manager.call(method, path, body).map_err(Misuse::error);
        }
        let (manager, _) = self.manager()?;
        let answer = manager.call(method, path, body).map_err(Misuse::error);
        manager.finish();
        answer
    }

    pub fn call(&self, method: &str, path: &str, body: &[u8]) -> Result<Vec<u8>> {
        let path = if path.starts_with('/') { path.to_owned() } else { format!("/api/v1/{path}") };
        let answer = control::call(&self.folder, &Request::Api { method: method.to_owned(), path: path.clone() }, body);
        let (status, body) =
            match answer.with_context(|| format!("cannot reach the process that holds {}", self.folder.display()))? {
                Some(Ok((Reply::Api(status), body))) => (status, body),
                Some(Ok((other, _))) => return Err(unexpected(&other)),
                Some(Err(refusal)) => return Err(refused(refusal)),
                None => self.offline(method, &path, body)?,
            };
        let cause = || {
            serde_json::from_slice::<Value>(&body).unwrap_or_default()["error"].as_str().unwrap_or_default().to_owned()
        };
        match status {
            ..400 => Ok(body),
            400..500 => Err(Misuse::error(cause())),
            _ => Err(anyhow!("{} (the data folder is {})", cause(), self.folder.display())),
        }
    }

    pub fn json(&self, method: &str, path: &str, body: &Value) -> Result<Value> {
        Ok(serde_json::from_slice(&self.call(method, path, body.to_string().as_bytes())?).unwrap_or_default())
    }
}

impl Drop for Api {
    fn drop(&mut self) {
        self.held.iter().for_each(Manager::finish);
    }
}

/// Text as a part of a path or a query.
pub fn segment(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

pub fn print_text(value: &Value) -> io::Result<()> {
    writeln!(io::stdout(), "{}", value.as_str().unwrap_or_default())
}

/// Each column is a path of keys.
pub fn print_list(list: &Value, columns: &[&str], format: ReportFormat) -> io::Result<()> {
    let (items, out) = (list.as_array().map_or(&[][..], Vec::as_slice), &mut io::stdout().lock());
    if format == ReportFormat::Json {
        return items.iter().try_for_each(|item| writeln!(out, "{item}"));
    }
    let cell = |item: &Value, column: &str| match item.pointer(&format!("/{column}")) {
        None | Some(Value::Null | Value::Bool(false)) => String::new(),
        Some(Value::Bool(true)) => "yes".to_owned(),
        Some(Value::String(text)) => grid::printable(text).to_string(),
        Some(other) => other.to_string(),
    };
    let rows: Vec<Vec<String>> =
        items.iter().map(|item| columns.iter().map(|column| cell(item, column)).collect()).collect();
    grid::print(
        out,
        &columns.iter().map(|column| column.rsplit('/').next().unwrap_or(column)).collect::<Vec<_>>(),
        &rows,
        None,
    )
}

pub fn api(args: &ApiArgs) -> Result<ExitCode> {
    let mut body = args.body.clone().unwrap_or_default().into_bytes();
    if body == b"-" {
        body.clear();
        io::stdin().take(64 << 20).read_to_end(&mut body)?;
    }
    let mut answer = Api::new(&args.folder)?.call(&args.method.to_uppercase(), &args.path, &body)?;
    answer.extend(answer.last().is_some_and(|last| *last != b'\n').then_some(b'\n'));
    io::stdout().write_all(&answer)?;
    Ok(ExitCode::SUCCESS)
}
