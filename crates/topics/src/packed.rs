//! Any batch as records: the form in which every store holds it.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use millrace_log::{Codec, Frame, Mark, Payload, Records};
use millrace_model::{Batch, EventBatch, EventsBuilder, Malformed, Rows, Shared};
use serde::{Deserialize, Serialize};

/// Stored by variant number, so new variants go last.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
enum Kind {
    Events,
    Rows,
    Control,
}

/// What lies beside raw events that share nothing.
pub(crate) static PLAIN: LazyLock<Bytes> =
    LazyLock::new(|| postcard::to_stdvec(&(Kind::Events, Shared::default())).unwrap_or_default().into());

/// A batch that is encoded for storage.
#[derive(Debug, Clone)]
pub struct Packed(pub(crate) Payload);

fn malformed(error: postcard::Error) -> Malformed {
    Malformed(error.to_string())
}

impl Packed {
    pub fn new(batch: &Batch) -> Result<Self, Malformed> {
        let (kind, events) = match batch {
            Batch::Events(events) => (Kind::Events, events.clone()),
            Batch::Rows(rows) => (Kind::Rows, rows.to_record()?),
            Batch::Control(control) => {
                let mut builder = EventsBuilder::default();
                builder.push(&postcard::to_stdvec(control).map_err(malformed)?, 0);
                (Kind::Control, builder.finish(Arc::default()))
            }
        };
        let records = Records {
            bytes: events.records().clone(),
            count: events.len() as u32,
            base_time: events.base_time(),
            max_time: events.max_time(),
        };
        let mut meta = postcard::to_stdvec(&(kind, events.shared())).map_err(malformed)?;
        if let Some(origin) = &events.shared().origin {
            meta = postcard::to_extend(origin, meta).map_err(malformed)?;
        }
        // Checksummed now, while the bytes are still in the processor's cache.
        let payload = Payload::new(records, batch.items() as u32, meta.into(), Codec::None);
        payload.map(Self).map_err(|error| Malformed(error.to_string()))
    }

    /// A Kafka producer's batch, to be stored and fetched just as it is.
    pub fn verbatim(batch: &Bytes, records: Records) -> Self {
        Self(Payload::verbatim(batch, records, PLAIN.clone()))
    }

    pub fn unpack(&self) -> Result<Batch, Malformed> {
        unpack(self.0.frame(Mark::default(), 0))
    }

    pub fn items(&self) -> u64 {
        self.0.items.into()
    }

    pub fn bytes(&self) -> usize {
        self.0.size() as usize
    }
}

pub(crate) fn unpack(frame: Frame) -> Result<Batch, Malformed> {
    let ((kind, mut shared), rest): ((Kind, Shared), _) = postcard::take_from_bytes(&frame.meta).map_err(malformed)?;
    shared.origin = postcard::from_bytes(rest).ok();
    let Records { bytes, count, base_time, max_time } = frame.records;
    let events = EventBatch::from_records(bytes, count, base_time, max_time, Arc::new(shared));
    Ok(match kind {
        Kind::Events => Batch::Events(events),
        Kind::Rows => Batch::Rows(Rows::from_record(&events)?),
        Kind::Control => {
            let value = events.iter().next().map(|event| event.body).unwrap_or_default();
            Batch::Control(postcard::from_bytes(value).map_err(malformed)?)
        }
    })
}
