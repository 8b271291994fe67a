//! The `netcat` source: lines over TCP, each answered with `OK`, or over UDP.

use std::io;
use std::path::Path;
use std::sync::Arc;

use millrace_codecs::Charset;
use millrace_model::options::Invalid;
use millrace_runtime::SourceType;
use millrace_runtime::stage::SourcePlan;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::listen::{
    Draft, Ends, Line, Link, ListenOptions, Manner, Protocol, Sender, Splitter, Transport, WaitOptions,
};

#[derive(Debug, Deserialize, JsonSchema)]
pub struct Netcat {
    /// `tcp` or `udp`. Default: `tcp`.
    protocol: Option<Transport>,
    /// Over TCP, answers each line with `OK` once it is stored, or with `FAILED: ` and the cause. With `false` it
    /// answers nothing and makes senders wait. Default: `true`.
    acknowledge: Option<bool>,
    /// A line of more characters goes to `_dead`. Default: no limit but `max_message_size`.
    max_chars: Option<u32>,
    /// Keeps a carriage return before the line feed in the body.
    #[serde(default)]
    keep_cr: bool,
    /// Any WHATWG label but UTF-16's. Default: `utf-8`.
    #[serde(default)]
    encoding: Charset,
    /// A header to hold the sender as `/IP:PORT`.
    address_header: Option<String>,
}

impl SourceType for Netcat {
    const NAME: &str = "netcat";
    const ABOUT: &str = "Takes lines over TCP and answers each one, or takes them over UDP.";
    type Options = (ListenOptions, Self, WaitOptions);

    fn plan((listen, mut own, wait): Self::Options, base: &Path) -> Result<Arc<dyn SourcePlan>, Invalid> {
        own.encoding.check_has_ascii_lines().map_err(|invalid| invalid.within("encoding"))?;
        let transport = own.protocol.unwrap_or(Transport::Tcp);
        let acknowledges = *own.acknowledge.get_or_insert(transport == Transport::Tcp);
        if acknowledges && transport != Transport::Tcp {
            return Err(Invalid::new("datagrams cannot be acknowledged").within("acknowledge"));
        }
        listen.plan(own, transport, if acknowledges { wait.manner() } else { Manner::Silent }, base)
    }
}

impl Netcat {
    fn splitter(&self, sender: &Sender) -> Splitter {
        Splitter::new(sender.hub.limits.message, if self.keep_cr { Ends::Lf } else { Ends::Crlf })
    }

    /// Returns whether the line became an event.
    fn push(&self, line: &[u8], address: &str, draft: &mut Draft) -> bool {
        let line = self.encoding.to_utf8(line);
        let chars = || line.iter().filter(|byte| **byte & 0xc0 != 0x80).count();
        match self.max_chars.filter(|max| chars() > *max as usize) {
            Some(max) => draft.reject(&line, true, format!("the line is longer than the limit of {max} characters")),
            None => {
                draft.push(&line, None, self.address_header.as_deref().map(|name| (name, address)).as_slice());
                return true;
            }
        }
        false
    }

    /// Adds the lines in `rest`, and says of each whether it became an event.
    fn push_all(&self, rest: &mut &[u8], at_end: bool, splitter: &mut Splitter, sender: &mut Sender) -> Vec<bool> {
        let address = self.address_header.as_ref().map_or(String::new(), |_| format!("/{}", sender.peer));
        let (draft, mut fates) = (sender.begin(rest.len()), Vec::new());
        while let Some(line) = splitter.next(rest, at_end) {
            let pushed = splitter.admit(line, draft).is_some_and(|line| self.push(line, &address, draft));
            fates.extend((!matches!(line, Line::Overlong(_, false))).then_some(pushed));
        }
        fates
    }
}

impl Protocol for Netcat {
    const LINES: bool = true;

    async fn serve(&self, mut link: Link, mut sender: Sender) -> io::Result<()> {
        let (mut splitter, mut listens) = (self.splitter(&sender), true);
        loop {
            let more = link.more_lines(&mut sender).await;
            let (mut rest, at_end) = (link.data(), !matches!(more, Ok(true)));
            let acknowledges = self.acknowledge == Some(true);
            // Half a line that a stop has cut off is not acknowledged, and so is sent again whole.
            let takes_rest = at_end && !(acknowledges && sender.hub.is_stopped());
            let fates = self.push_all(&mut rest, takes_rest, &mut splitter, &mut sender);
            link.consume(link.data().len() - rest.len());
            if acknowledges {
                let (mut stored, mut answers) = (0..sender.store_some().await, String::new());
                for is_event in fates {
                    answers += match is_event {
                        false => "FAILED: the line is too long\n",
                        true if stored.next().is_some() => "OK\n",
                        true => "FAILED: the channel is full\n",
                    };
                }
                // A sender that does not read its answers may still be sending.
                listens = listens && link.reply(answers.as_bytes()).await.is_ok();
            } else {
                sender.send().await;
            }
            if at_end {
                return more.map(drop);
            }
        }
    }

    async fn datagram(&self, mut bytes: &[u8], sender: &mut Sender) {
        self.push_all(&mut bytes, true, &mut self.splitter(sender), sender);
    }
}
