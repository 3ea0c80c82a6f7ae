//! Rows on their way to a client: a query's, or a subscription's, which never end.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};
use bytes::{BufMut, BytesMut};
use pgwire::messages::data::{FieldDescription, RowDescription};
use viewmill_change::zone::Zone;
use viewmill_change::{ChangeBatch, Code, Epoch, Result, Showing, types};
use viewmill_engine::{Event, Interrupt, Rows, Subscription};
use viewmill_format::{DIFF_FIELD, EPOCH_FIELD};

use super::encode::Encoder;
use super::wire::{Messages, Wire, c_string, violation};
use viewmill_sql::postgres::{Type, modifier};

/// How often a subscription with no changes looks whether it is still wanted.
const PATIENCE: Duration = Duration::from_millis(250);
/// How long one `FETCH` goes on gathering a subscription's changes.
const GATHER_TIME: Duration = Duration::from_millis(200);

/// Whether each value is binary. One flag stands for all, and none is all text.
#[derive(Clone)]
pub(super) struct Formats(Vec<i16>);

impl Formats {
    pub const TEXT: Self = Self(Vec::new());

    pub fn new(codes: Vec<i16>) -> Result<Self> {
        if codes.iter().all(|code| (0..=1).contains(code)) {
            Ok(Self(codes))
        } else {
            Err(violation("a format is neither text nor binary"))
        }
    }

    pub fn check(&self, count: usize) -> Result<()> {
        if self.0.len() < 2 || self.0.len() == count {
            Ok(())
        } else {
            Err(violation(format!("there are {} formats for {count} values", self.0.len())))
        }
    }

    pub fn is_binary(&self, index: usize) -> bool {
        self.0.get(index).or(self.0.first()) == Some(&1)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Until {
    End,
    /// This many, or as many as a subscription has once it has any.
    Rows(usize),
}

pub(super) struct Stream {
    pub schema: SchemaRef,
    batches: VecDeque<RecordBatch>,
    subscription: Option<Box<Subscription>>,
    /// The one in which a subscription's instants are shown.
    zone: Zone,
    /// What its tag has before the count.
    pub verb: &'static str,
}

/// The columns of a subscription to a relation with `schema`.
pub(super) fn changes_schema(schema: &SchemaRef) -> Result<SchemaRef> {
    crate::check_no_diff(schema)?;
    let own = [EPOCH_FIELD, DIFF_FIELD].map(|name| (name.to_string(), DataType::Int64));
    Ok(types::schema(own.into_iter().chain(
        schema.fields().iter().map(|field| (field.name().clone(), field.data_type().clone())),
    )))
}

impl Stream {
    pub fn empty(schema: SchemaRef) -> Self {
        Self {
            schema,
            batches: VecDeque::new(),
            subscription: None,
            zone: Zone::UTC,
            verb: "SELECT",
        }
    }

    pub fn of(rows: &Rows) -> Self {
        Self {
            batches: rows.batches().iter().filter(|batch| batch.num_rows() > 0).cloned().collect(),
            ..Self::empty(rows.schema().clone())
        }
    }

    pub fn following(subscription: Subscription, zone: Zone) -> Result<Self> {
        let schema = changes_schema(subscription.stored_schema())?;
        Ok(Self { subscription: Some(subscription.into()), zone, ..Self::empty(schema) })
    }

    pub fn tag(&self, count: usize) -> String {
        format!("{} {count}", self.verb)
    }

    pub fn is_over(&self) -> bool {
        self.batches.is_empty() && self.subscription.is_none()
    }

    pub fn waiting(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }

    /// Fails unless a client that was told of the `described` columns can read these rows.
    pub fn check_columns(&self, described: &SchemaRef) -> Result<()> {
        let oids = |schema: &SchemaRef| {
            Vec::from_iter(schema.fields().iter().map(|field| Type::of_field(field).oid()))
        };
        if oids(&self.schema) == oids(described) {
            return Ok(());
        }
        Err(Code::Unsupported
            .error("cached plan must not change result type")
            .with_hint("prepare the statement again"))
    }

    pub fn describe(&self, wire: &mut Wire, formats: &Formats) -> Result<()> {
        let field = |(index, field): (usize, &arrow::datatypes::FieldRef)| {
            let (pg, format) = (Type::of_field(field), formats.is_binary(index).into());
            FieldDescription::new(
                c_string(field.name()),
                0,
                0,
                pg.oid(),
                pg.size(),
                modifier(field.data_type(), None),
                format,
            )
        };
        wire.send(RowDescription::new(self.schema.fields().iter().enumerate().map(field).collect()))
    }

    /// A subscription's next event that has changes. None is that there was none within `timeout`.
    fn next_event(
        &mut self,
        wire: &mut Wire,
        interrupt: &Interrupt,
        timeout: Option<Duration>,
    ) -> Result<Option<Arc<Event>>> {
        let started = Instant::now();
        let Some(subscription) = &mut self.subscription else { return Ok(None) };
        loop {
            interrupt.check()?;
            wire.flush()?;
            let left =
                timeout.map_or(PATIENCE, |timeout| timeout.saturating_sub(started.elapsed()));
            let event = subscription.recv_event(left.min(PATIENCE))?;
            // The login may have ended during the wait.
            interrupt.check_alive()?;
            match event {
                Some(event) if !event.batches()?.is_empty() => return Ok(Some(event)),
                None if left.is_zero() => return Ok(None),
                _ => {}
            }
        }
    }

    /// Some of a subscription's changes as its client gets them.
    fn rows_of(&self, epoch: Epoch, changes: &ChangeBatch) -> Result<RecordBatch> {
        let own: [ArrayRef; 2] = [
            Arc::new(Int64Array::from_value(epoch as i64, changes.len())),
            Arc::new(Int64Array::new(changes.diffs().clone(), None)),
        ];
        let rows = RecordBatch::try_new(self.schema.clone(), [&own, changes.columns()].concat())?;
        Showing::InZone(self.zone).batch(&rows)
    }

    /// At most `limit` rows. None is the end, or that a subscription had none within `timeout`.
    pub fn next(
        &mut self,
        wire: &mut Wire,
        interrupt: &Interrupt,
        limit: usize,
        timeout: Option<Duration>,
    ) -> Result<Option<RecordBatch>> {
        if self.batches.is_empty()
            && let Some(event) = self.next_event(wire, interrupt, timeout)?
        {
            for changes in event.batches()? {
                self.batches.push_back(self.rows_of(event.epoch, changes)?);
            }
        }
        interrupt.check()?;
        Ok(self.batches.pop_front().map(|batch| {
            if batch.num_rows() > limit {
                self.batches.push_front(batch.slice(limit, batch.num_rows() - limit));
            }
            batch.slice(0, limit.min(batch.num_rows()))
        }))
    }

    /// The next `count` rows. A subscription gives those that it has, after waiting for the first.
    pub fn fetch(
        &mut self,
        wire: &mut Wire,
        interrupt: &Interrupt,
        mut count: usize,
        mut timeout: Option<Duration>,
    ) -> Result<Self> {
        let (mut fetched, started) =
            (Self { verb: "FETCH", ..Self::empty(self.schema.clone()) }, Instant::now());
        while count > 0 {
            let batch = match self.next(wire, interrupt, count, timeout) {
                Ok(Some(batch)) => batch,
                Ok(None) => break,
                // A subscription that has ended says so again, after the rows that came before.
                Err(_) if !fetched.batches.is_empty() && interrupt.check().is_ok() => break,
                Err(error) => return Err(error),
            };
            (count, timeout) = (count - batch.num_rows(), Some(Duration::ZERO));
            fetched.batches.push_back(batch);
            // Changes may come as fast as they are taken.
            if self.batches.is_empty() && started.elapsed() > GATHER_TIME {
                break;
            }
        }
        Ok(fetched)
    }

    /// Sends rows, and says how many.
    pub fn send(
        &mut self,
        wire: &mut Wire,
        interrupt: &Interrupt,
        formats: &Formats,
        until: Until,
    ) -> Result<usize> {
        if let Until::Rows(count) = until {
            return self.fetch(wire, interrupt, count, None)?.send(
                wire,
                interrupt,
                formats,
                Until::End,
            );
        }
        formats.check(self.schema.fields().len())?;
        let schema = self.schema.clone();
        self.send_all(wire, interrupt, &format!("rows {:?}", formats.0), |batch, out| {
            let mut columns = Encoder::all(batch, &schema)?;
            for row in 0..batch.num_rows() {
                out.message(b'D', &mut |out| {
                    out.put_i16(columns.len() as i16);
                    columns.iter_mut().enumerate().try_for_each(|(index, column)| {
                        column.field(row, formats.is_binary(index), out)
                    })
                })?;
            }
            Ok(())
        })
    }

    /// Sends all the rows as `encode` writes them, and says how many. Equal subscriptions that name
    /// the same `form` are sent the same bytes.
    pub fn send_all(
        &mut self,
        wire: &mut Wire,
        interrupt: &Interrupt,
        form: &str,
        encode: impl Fn(&RecordBatch, &mut dyn Messages) -> Result<()>,
    ) -> Result<usize> {
        let mut count = 0;
        interrupt.check()?;
        while let Some(batch) = self.batches.pop_front() {
            encode(&batch, wire)?;
            count += batch.num_rows();
            interrupt.check()?;
        }
        let form = format!("{form} in {}", self.zone.arrow_name());
        while let Some(event) = self.next_event(wire, interrupt, None)? {
            for (place, changes) in event.batches()?.iter().enumerate() {
                let bytes = event.encoded(&form, place, |changes| {
                    let mut out = BytesMut::new();
                    encode(&self.rows_of(event.epoch, changes)?, &mut out)?;
                    Ok(out.freeze())
                })?;
                wire.send_bytes(&bytes)?;
                count += changes.len();
                interrupt.check()?;
            }
        }
        Ok(count)
    }
}
