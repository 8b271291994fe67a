//! Which file or folder each event belongs in.

use std::fmt::Write;
use std::path::Path;

use millrace_codecs::time::Zone;
use millrace_codecs::{Template, lossy, write_value};
use millrace_model::options::{Invalid, Span, resolve_path};
use millrace_model::{Batch, Millis};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum PathTime {
    /// The event's time.
    #[default]
    Event,
    /// Its header `timestamp`, as in Flume; without a valid one, its time.
    Header,
    /// The time of writing.
    Clock,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct EscapeOptions {
    /// The time that escapes such as `%Y` stand for. Default: `event`.
    path_time: Option<PathTime>,
    /// Rounds that time down on the calendar, to whole seconds, minutes or hours such as `10m`. Default: `1s`.
    round: Option<Span>,
    /// How many files are held open, if the path has escapes. Default: 512.
    max_open_files: Option<std::num::NonZeroU32>,
}

#[derive(Clone)]
pub struct Paths {
    template: Template,
    time: PathTime,
    pub max_open: usize,
}

/// Whatever a header holds, it stays within one name of the path.
fn push_safely(out: &mut String, value: &str) {
    let is_dots = value.bytes().all(|byte| byte == b'.');
    for c in value.chars() {
        match is_dots || c == '/' || c.is_ascii_control() {
            true => drop(write!(out, "%{:02X}", c as u32)),
            false => out.push(c),
        }
    }
}

impl Paths {
    /// An error in `path` itself has no place yet.
    pub fn new(path: &str, options: EscapeOptions, zone: Option<Zone>, base: &Path) -> Result<Self, Invalid> {
        let base = base.to_string_lossy().replace('%', "%%");
        let template: Template =
            resolve_path(base.as_ref(), path.as_ref()).to_string_lossy().parse().map_err(Invalid::new)?;
        let round = options.round.unwrap_or(Span::seconds(1)).0;
        if round.subsec_nanos() > 0 || !Template::can_round_to(round.as_secs()) {
            return Err(Invalid::new(
                "times are rounded to whole seconds up to 60, minutes up to 60, or hours up to 24",
            )
            .within("round"));
        }
        if !template.has_time() && (options.round.is_some() || options.path_time.is_some()) {
            return Err(Invalid::new("`round` and `path_time` are for a path with escapes such as `%H`"));
        }
        let template = template.timed(zone.unwrap_or_default(), round.as_secs() as u32);
        let max_open = options.max_open_files.map_or(512, |most| most.get() as usize);
        Ok(Self { template, time: options.path_time.unwrap_or_default(), max_open })
    }

    pub fn on_this_machine(&self) -> Self {
        Self { template: crate::output::on_this_machine(self.template.clone()), ..*self }
    }

    pub fn is_plain(&self) -> bool {
        self.template.is_plain()
    }

    pub fn has_time(&self) -> bool {
        self.template.has_time()
    }

    pub fn has_headers(&self) -> bool {
        self.template.has_headers()
    }

    pub fn root(&self) -> String {
        self.template.start()
    }

    pub fn example(&self) -> String {
        self.template.example(1_800_000_000_000, "x")
    }

    /// The batch as runs of events or rows with the same path: that path, and their number. A row's `%{name}` is its
    /// column of that name, or else for `host` its host.
    pub fn runs(&mut self, batch: &Batch, now: Millis) -> Vec<(String, usize)> {
        if self.is_plain() {
            return vec![(self.root(), batch.items())];
        }
        let (mut runs, mut path) = (Vec::<(String, usize)>::new(), String::new());
        let mut add = |time: Millis, header: &dyn Fn(&mut String, &str)| {
            path.clear();
            self.template.render(&mut path, if self.time == PathTime::Clock { now } else { time }, header);
            // An empty header must not give one file a second name.
            while let Some(at) = path.find("//").or_else(|| path.find("/./")) {
                path.replace_range(at..at + path[at + 1..].find('/').map_or(1, |len| len + 1), "");
            }
            match runs.last_mut().filter(|(last, _)| *last == path) {
                Some((_, len)) => *len += 1,
                None => runs.push((path.clone(), 1)),
            }
        };
        match batch {
            Batch::Events(events) => events.iter().for_each(|event| {
                let stamped =
                    (self.time == PathTime::Header).then(|| event.header("timestamp")?.parse().ok()).flatten();
                add(stamped.unwrap_or(event.time), &|out, name| {
                    push_safely(out, event.header(name).unwrap_or_default())
                })
            }),
            Batch::Rows(rows) => {
                let columns: Vec<_> = rows.schema().columns.iter().zip(rows.columns()).collect();
                for row in 0..rows.len() {
                    add(rows.times()[row].div_euclid(1000), &|out, name| {
                        let mut text = Vec::new();
                        match columns.iter().find(|(column, _)| column.name == name) {
                            Some((_, view)) => write_value(&mut text, view.get(row)),
                            None => text.extend(rows.host(row).bytes().filter(|_| name == "host")),
                        }
                        push_safely(out, &lossy(&text))
                    });
                }
            }
            Batch::Control(_) => {}
        }
        runs
    }
}
