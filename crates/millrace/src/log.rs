//! Millrace's own log: standard error, or what `flume.root.logger` asks for.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use file_rotate::compression::Compression;
use file_rotate::suffix::AppendCount;
use file_rotate::{ContentLimit, FileRotate, TimeFrequency};
use parking_lot::Mutex;
use tracing::Level;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

static FILE: Mutex<Option<FileRotate<AppendCount>>> = Mutex::new(None);

struct Writer {
    to_console: bool,
}

impl Write for Writer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        FILE.lock().as_mut().map(|file| file.write_all(line));
        self.to_console.then(|| io::stderr().write_all(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn install(level: LevelFilter, to_console: bool) {
    // Libraries' messages can hold data and secrets, and Millrace reports their errors itself.
    let own = Targets::new().with_target("millrace", level);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(move || Writer { to_console })
        .with_target(false)
        .log_internal_errors(false);
    tracing_subscriber::registry().with(lines).with(own).init();
}

pub fn init() {
    install(LevelFilter::INFO, true);
}

/// Puts what was said on standard error into the log file too, if there is one.
pub fn copy_to_file(text: &str) {
    Writer { to_console: false }.write_all(text.as_bytes()).ok();
}

/// Returns the level. With `is_dry`, no file is made.
pub fn init_as_flume(properties: &BTreeMap<String, String>, is_dry: bool) -> Result<Level, String> {
    let property = |name: &str, default: &'static str| properties.get(name).map_or(default, String::as_str);
    let setting = property("flume.root.logger", "INFO,console").trim_matches(['=', ',']).to_lowercase();
    let (level, appenders) = setting.split_once(',').unwrap_or((&setting, "console"));
    let known = match level.trim() {
        "all" => Some(LevelFilter::TRACE),
        "fatal" => Some(LevelFilter::ERROR),
        other => other.parse().ok(),
    };
    let (mut to_console, mut unknown) = (is_dry, Vec::new());
    for appender in appenders.split(',').map(str::trim).filter(|_| !is_dry) {
        let (limit, kept) = match appender {
            "logfile" => (ContentLimit::BytesSurpassed(100_000_000), 10),
            "daily" => (ContentLimit::Time(TimeFrequency::Daily), 366),
            other => {
                to_console = true;
                unknown.extend((other != "console").then_some(other));
                continue;
            }
        };
        let folder = Path::new(property("flume.log.dir", "./logs"));
        let path = folder.join(property("flume.log.file", "flume.log"));
        let opened = std::fs::create_dir_all(folder)
            .and_then(|()| std::fs::File::options().append(true).create(true).open(&path));
        opened.map_err(|error| format!("cannot write the log {}: {error}", path.display()))?;
        *FILE.lock() = Some(FileRotate::new(path, AppendCount::new(kept), limit, Compression::None, None));
    }
    install(known.unwrap_or(LevelFilter::INFO), to_console);
    if known.is_none() {
        tracing::warn!("flume.root.logger starts with `{level}`, which is not a level; INFO is used");
    }
    unknown
        .iter()
        .for_each(|name| tracing::warn!("log4j files are not read, so the appender `{name}` is taken for `console`"));
    Ok(known.and_then(LevelFilter::into_level).unwrap_or(Level::INFO))
}
