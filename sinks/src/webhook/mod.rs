//! A URL that is sent each epoch's changes as JSON, in order and at least once.
//!
//! An epoch that is too large for one request is cut into several. Its changes are sorted first, so
//! that a request which is sent again after a restart has the same body, and the same key.

mod receiver;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use arrow::datatypes::{DataType, Field, Fields, SchemaRef};
use viewmill_change::text::{Printer, json_object};
use viewmill_change::{ChangeBatch, Code, Epoch, OptionList, Result};
use viewmill_format::DIFF_FIELD;

use self::receiver::Receiver;
use crate::backlog::Delivery;
use crate::destination::{Committed, Delivered, Destination, Taken};
use crate::envelope::{Order, Wrapper};

const DEFAULT_REQUEST_BYTES: usize = 1 << 20;
const REQUEST_BYTES: std::ops::RangeInclusive<usize> = 256..=64 << 20;
/// The engine hears this often how far a long backlog has been sent.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Webhook {
    receiver: Receiver,
    max_bytes: usize,
    wrapper: Wrapper,
    taken: Taken,
}

/// Some of an epoch's changes, from the `first` on.
struct Body {
    json: String,
    first: usize,
    count: usize,
}

impl Body {
    const END: &str = "]}";

    fn new(epoch: Epoch, first: usize) -> Self {
        Self { json: format!("{{\"epoch\":{epoch},\"changes\":["), first, count: 0 }
    }

    fn bytes_with(&self, change: &str) -> usize {
        self.json.len() + usize::from(self.count > 0) + change.len() + Self::END.len()
    }

    fn push(&mut self, change: &str) {
        if self.count > 0 {
            self.json.push(',');
        }
        self.json.push_str(change);
        self.count += 1;
    }
}

impl Webhook {
    pub fn wrapper(options: &mut OptionList, rows: &SchemaRef) -> Result<Wrapper> {
        options.choice("envelope", &[("diff", ())])?;
        options.choice("format", &[("json", ())])?;
        if rows.fields().iter().any(|field| field.name() == DIFF_FIELD) {
            let message = format!("column \"{DIFF_FIELD}\" has a name that the envelope needs");
            return Err(Code::BadOption.error(message));
        }
        Ok(Wrapper::bare(rows))
    }

    pub fn new(options: &mut OptionList, wrapper: Wrapper) -> Result<Self> {
        let receiver = Receiver::new(options)?;
        let max_bytes = options.count("max_request_bytes")?.unwrap_or(DEFAULT_REQUEST_BYTES);
        if !REQUEST_BYTES.contains(&max_bytes) {
            let wanted = format!("{} to {}", REQUEST_BYTES.start(), REQUEST_BYTES.end());
            return Err(OptionList::invalid("max_request_bytes", &max_bytes.to_string(), &wanted));
        }
        Ok(Self { receiver, max_bytes, wrapper, taken: None })
    }

    /// Sends those of an epoch's changes that have not been taken.
    fn send_epoch(&mut self, sink: u64, epoch: Epoch, changes: &[ChangeBatch]) -> Result<()> {
        let taken = match self.taken {
            Some((later, _)) if later > epoch => return Ok(()),
            Some((same, count)) if same == epoch => count,
            _ => 0,
        };
        let diff = Field::new(DIFF_FIELD, DataType::Int64, false).into();
        let fields = Fields::from_iter(self.wrapper.rows.fields().iter().cloned().chain([diff]));
        let mut body = Body::new(epoch, taken);
        let mut to_pass = taken;
        let mut change = String::new();
        for wrapped in self.wrapper.wrap(epoch, changes, Order::ByValue)? {
            let columns = wrapped.changes.arrays();
            let printers = columns.iter().map(Printer::new).collect::<Result<Vec<_>>>()?;
            for row in to_pass.min(wrapped.changes.len())..wrapped.changes.len() {
                change.clear();
                json_object(&fields, &printers, row, &mut change)?;
                if body.count > 0 && body.bytes_with(&change) > self.max_bytes {
                    let next = Body::new(epoch, body.first + body.count);
                    self.post(sink, epoch, std::mem::replace(&mut body, next), false)?;
                }
                if body.bytes_with(&change) > self.max_bytes {
                    return Err(Code::Limit
                        .error(format!(
                            "a row of epoch {epoch} needs a request of {} bytes",
                            body.bytes_with(&change)
                        ))
                        .with_hint("raise max_request_bytes with CREATE OR REPLACE SINK"));
                }
                body.push(&change);
            }
            to_pass = to_pass.saturating_sub(wrapped.changes.len());
        }
        if body.count == 0 { Ok(()) } else { self.post(sink, epoch, body, true) }
    }

    fn post(&mut self, sink: u64, epoch: Epoch, body: Body, is_last: bool) -> Result<()> {
        let Body { json, first, count } = body;
        let json = json + Body::END;
        // An older copy of the data folder would give other changes the same numbers.
        let key = format!("{sink:016x}-{epoch}-{first}-{:08x}", crc32fast::hash(json.as_bytes()));
        self.receiver.post(&json, &key, is_last)?;
        self.taken = Some((epoch, first + count));
        Ok(())
    }
}

impl Destination for Webhook {
    fn open(&mut self, _: u64, _: u64, _: Delivered) -> Result<Option<Committed>> {
        Ok(None)
    }

    fn write(&mut self, epochs: &[Delivery], goal: Committed) -> Result<Option<Committed>> {
        let started = Instant::now();
        for (epoch, changes) in epochs {
            self.send_epoch(goal.sink, *epoch, changes)?;
            if started.elapsed() > REPORT_INTERVAL {
                return Ok(Some(Committed { epoch: *epoch, ..goal }));
            }
        }
        Ok(Some(goal))
    }

    fn taken(&mut self) -> Option<&mut Taken> {
        Some(&mut self.taken)
    }

    fn resume(&mut self) {
        self.receiver.pause = None;
    }

    fn heed(&mut self, is_hurried: Arc<AtomicBool>) {
        self.receiver.is_hurried = is_hurried;
    }

    fn spacing(&self) -> Duration {
        Duration::ZERO
    }
}
