//! Telling people: contact groups, the services that reach them, and the outbox in between.

mod alertmanager;
mod channel;
mod chat;
mod contact;
mod desk;
mod http;
mod message;
mod outbox;
mod pace;
mod sms;
mod smtp;
mod template;

use millrace_model::Millis;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::channel::{Channel, channel_schema};
pub use self::contact::{ContactOptions, Contacts};
pub use self::desk::{Active, Desk, Silence};
pub use self::outbox::{OutboxPlan, Reflection};
use crate::Time;

/// Why a message was not taken.
#[derive(Debug, Clone, PartialEq)]
pub enum Setback {
    /// It may be taken later: after this long, if the service says so, or once someone has mended the set-up.
    Later(String, Option<Millis>),
    /// This message or this recipient will never be taken.
    Refused(String),
}

impl Setback {
    fn later(why: impl std::fmt::Display) -> Self {
        Self::Later(why.to_string(), None)
    }

    fn cause(&self) -> &str {
        let (Self::Later(cause, _) | Self::Refused(cause)) = self;
        cause
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// The service has taken it.
    Sent,
    /// It failed, and will be tried again.
    Retrying,
    /// It will not be tried again.
    Failed,
    /// A silence or an acknowledgement kept it back.
    Silenced,
}

/// What became of one alert record on its way to one recipient.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Delivery {
    pub id: String,
    pub time: Time,
    /// The id of the alert record.
    pub record: String,
    pub alert: String,
    pub key: String,
    pub contact: String,
    /// `email`, `sms`, `webhook`, and so on.
    pub kind: String,
    /// The address or the number. Of a URL, only the host.
    pub to: String,
    pub outcome: Outcome,
    /// The cause, or how many records shared the message.
    pub detail: String,
}
