use std::path::{Path, PathBuf};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use millrace_log::fs::Fs;
use millrace_model::Millis;
use millrace_model::options::{Size, Span};

/// Files named `<prefix><time>-<number><extension>`, as Flume's `file_roll` names them.
#[derive(Debug, Clone, Default)]
pub struct Series {
    pub prefix: String,
    pub extension: String,
    /// With a zone, the time is each file's own, as `yyyyMMddHHmmss`. Otherwise it is the first file's, in
    /// milliseconds.
    pub zone: Option<TimeZone>,
    /// How long a file is written, and how large it may grow.
    pub lifetime: Option<Span>,
    pub size: Option<Size>,
    /// The time and the number in the last name.
    pub last: (String, u64),
}

impl Series {
    /// A name that no file has.
    pub(crate) fn next(&mut self, fs: &dyn Fs, folder: &Path, now: Millis) -> PathBuf {
        let time = match &self.zone {
            Some(zone) => zone
                .to_datetime(Timestamp::from_millisecond(now).unwrap_or_default())
                .strftime("%Y%m%d%H%M%S")
                .to_string(),
            None if self.last.1 == 0 => now.to_string(),
            None => self.last.0.clone(),
        };
        if time != self.last.0 {
            self.last = (time, 0);
        }
        loop {
            self.last.1 += 1;
            let path = folder.join(format!("{}{}-{}{}", self.prefix, self.last.0, self.last.1, self.extension));
            if fs.stat(&path).is_err() {
                return path;
            }
        }
    }
}
