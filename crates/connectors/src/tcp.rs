//! The `tcp` source: lines of text or JSON, with no answers.

use std::io;
use std::path::Path;
use std::sync::Arc;

use millrace_model::options::Invalid;
use millrace_runtime::SourceType;
use millrace_runtime::stage::SourcePlan;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::http::push_json;
use crate::listen::{Ends, Link, ListenOptions, Manner, Protocol, Sender, Splitter, Transport};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "TcpFormat")]
enum LineFormat {
    /// Each line is an event.
    #[default]
    Text,
    /// JSON Lines. A line that is not JSON goes to `_dead`, and `{"header":{...},"body":"..."}` is unwrapped.
    Json,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct Tcp {
    /// Default: `text`.
    #[serde(default)]
    format: LineFormat,
}

impl SourceType for Tcp {
    const NAME: &str = "tcp";
    const ABOUT: &str =
        "Takes lines of text or JSON Lines over TCP. It answers nothing, and makes senders wait when full.";
    type Options = (ListenOptions, Self);

    fn plan((listen, own): Self::Options, base: &Path) -> Result<Arc<dyn SourcePlan>, Invalid> {
        listen.plan(own, Transport::Tcp, Manner::Silent, base)
    }
}

impl Protocol for Tcp {
    const LINES: bool = true;

    async fn serve(&self, mut link: Link, mut sender: Sender) -> io::Result<()> {
        let lines =
            Splitter::new(link.limit(), Ends::Crlf).read_all(&mut link, &mut sender, |line, draft| match self.format {
                LineFormat::Text => draft.push(line, None, &[]),
                LineFormat::Json => {
                    if let Err(error) = push_json(line, draft) {
                        draft.reject(line, true, error.to_string());
                    }
                }
            });
        lines.await
    }
}
