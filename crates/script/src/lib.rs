//! Lua plugins, in a sandbox with no files, no network, and limits on time and memory.
//!
//! A script runs on threads of its own. A hook stops Lua code that runs too long, but nothing can stop a loop inside
//! Lua's C library, such as a pattern that backtracks. So the caller watches the clock, and leaves such a thread
//! behind.

mod sandbox;
mod value;
mod worker;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use millrace_model::options::{Invalid, Pairs, Size, Span};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

pub use crate::value::Value;
use crate::worker::Worker;

/// How many threads of one script may be left running before it is given up on.
const STUCK_MAX: usize = 4;

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ScriptOptions {
    /// A script in `plugins.d` beside the configuration, by its name without `.lua`; or a path with a `/`.
    pub script: Option<String>,
    /// The script itself, in the place of `script`.
    pub code: Option<String>,
    /// What the script finds in its table `config`.
    pub config: Pairs,
    /// How much processor time one call may take. Default: `100ms`.
    pub timeout: Option<Span>,
    /// How much memory the script may hold. Default: `64MiB`.
    pub max_memory: Option<Size>,
}

impl From<String> for ScriptOptions {
    fn from(script: String) -> Self {
        Self { script: Some(script), ..Self::default() }
    }
}

/// What each thread makes its own Lua state from.
struct Source {
    name: String,
    code: String,
    function: &'static str,
    config: Vec<(String, String)>,
    timeout: Duration,
    memory: usize,
    stuck: AtomicUsize,
}

pub struct Script {
    source: Arc<Source>,
    idle: Mutex<Vec<Worker>>,
}

impl Script {
    /// Compiles a script that is to define `function`, and runs none of it.
    pub fn new(options: ScriptOptions, function: &'static str) -> Result<Self, Invalid> {
        let code = options.code.ok_or_else(|| Invalid::new("give a `script`, or its `code`"))?;
        let memory = options.max_memory.map_or(64 << 20, |size| size.0 as usize);
        if memory < 1 << 20 {
            return Err(Invalid::new("a script needs at least `1MiB`").within("max_memory"));
        }
        let name = options.script.as_deref().and_then(|path| path.rsplit('/').next()).unwrap_or("code").to_owned();
        let timeout = options.timeout.map_or(Duration::from_millis(100), |span| span.0);
        let source = Source { name, code, function, config: options.config.0, timeout, memory, stuck: 0.into() };
        sandbox::compile(&source)
            .map_err(|why| Invalid::new(format!("the script is not valid: {why}")).within("code"))?;
        Ok(Self { source: Arc::new(source), idle: Mutex::default() })
    }

    /// Calls the function with each argument in turn. The outer error is about the script, and not about an argument.
    pub fn call(&self, arguments: Vec<Value>) -> Result<Vec<Result<Value, String>>, String> {
        let (arguments, mut results) = (Arc::new(arguments), Vec::new());
        loop {
            if self.source.stuck.load(Ordering::Relaxed) >= STUCK_MAX {
                return Err(format!(
                    "{} is stuck in {STUCK_MAX} calls that cannot be stopped; mend its patterns",
                    self.source.name
                ));
            }
            let idle = self.idle.lock().pop();
            let worker = idle.map_or_else(|| Worker::start(self.source.clone()), Ok)?;
            self.idle.lock().extend(worker.run(&arguments, &mut results));
            if results.len() >= arguments.len() {
                return Ok(results);
            }
        }
    }
}

#[cfg(test)]
mod tests;
