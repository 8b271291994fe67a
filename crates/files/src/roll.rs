use std::path::{Path, PathBuf};

use jiff::Timestamp;
use millrace_model::Millis;
use millrace_model::options::{Invalid, Size, Span};
use schemars::JsonSchema;
use serde::Deserialize;

/// When a file is closed and renamed to `PATH.<time>-<number>`.
#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Roll {
    /// Before it would grow past this size. A single longer line gets a file to itself.
    pub size: Option<Size>,
    /// At each multiple of this duration, counted in UTC, if anything was written.
    #[serde(alias = "interval")]
    pub every: Option<Span>,
}

impl Roll {
    pub fn check(&self) -> Result<(), Invalid> {
        match (self.size, self.every) {
            (None, None) => Err(Invalid::new("give a `size`, or a duration under `every`")),
            (Some(Size(0)), _) => Err(Invalid::new("the size must be more than 0").within("size")),
            (_, Some(every)) if every < Span::seconds(1) => {
                Err(Invalid::new("the shortest duration is `1s`").within("every"))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn is_due(&self, begun: Millis, now: Millis) -> bool {
        self.every.is_some_and(|every| begun / every.millis() != now / every.millis())
    }

    /// Names sort in the order of their files: by the time of the first line, in UTC, and then by a running number.
    pub fn name(path: &Path, begun: Millis, number: u64) -> PathBuf {
        let time = Timestamp::from_millisecond(begun).unwrap_or_default().strftime("%Y%m%dT%H%M%S");
        let mut name = path.as_os_str().to_owned();
        name.push(format!(".{time}-{number:06}"));
        name.into()
    }
}
