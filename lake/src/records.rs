//! CSV, JSON and Avro objects, which go through the same decoders as a file source's.

use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use viewmill_change::{BATCH_ROWS, ChangeBatch, Error, Result};
use viewmill_format::{Decoder, Findings, Input, Part, Reading};

use crate::Object;

/// Each request is for four times as much as the last, between these sizes, so that a reader that
/// soon has enough has fetched little.
const FIRST_REQUEST_BYTES: u64 = 256 << 10;
const MAX_REQUEST_BYTES: u64 = 16 << 20;

/// An object of a bucket, which is fetched as it is read.
struct Download {
    object: Arc<Object>,
    fetched: u64,
    unread: Bytes,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() && self.fetched < self.object.size {
            let length = (3 * self.fetched).clamp(FIRST_REQUEST_BYTES, MAX_REQUEST_BYTES);
            let range = self.fetched..self.object.size.min(self.fetched + length);
            self.fetched = range.end;
            self.unread =
                self.object.get(Vec::from_iter(Some(range))).map_err(io::Error::other)?.remove(0);
        }
        (&mut self.unread).reader().read(buffer)
    }
}

pub(crate) fn input(object: &Arc<Object>) -> Result<Input> {
    if object.place.is_local() {
        return Ok(File::open(&object.uri).map_err(|error| object.blame(error.into()))?.into());
    }
    let object = object.clone();
    Ok(Input::Stream(Arc::new(move || {
        Box::new(Download { object: object.clone(), fetched: 0, unread: Bytes::new() })
    })))
}

/// Gives `emit` the object's rows, until it says that it has enough, and `note` what else it shows.
pub(crate) fn read(
    object: &Arc<Object>,
    reading: &Reading,
    used: &[bool],
    max_bad_records: usize,
    note: impl Fn(Findings),
    mut emit: impl FnMut(ChangeBatch) -> Result<bool>,
) -> Result<()> {
    let input = input(object)?;
    let mut decoder =
        Decoder::open(input.clone(), Part::whole(&input), object.uri.clone(), reading, used)?;
    let mut bad_records = 0;
    loop {
        let decoded = decoder.read(BATCH_ROWS)?;
        let mut findings = decoder.take_findings();
        for record in decoded.iter().flat_map(|decoded| &decoded.rejected) {
            bad_records += 1;
            if record.always_stops || bad_records > max_bad_records {
                return Err(with_remedy(&record.cause));
            } else if bad_records == 1 {
                let cause = record.cause.message();
                findings.warnings.push(format!("bad records are passed over, such as {cause}"));
            }
        }
        note(findings);
        let Some(decoded) = decoded else { break };
        if !emit(decoded.changes)? {
            return Ok(());
        }
    }
    // A local file is read where it is, and could be written meanwhile.
    if object.place.is_local()
        && object.place.head()?.is_some_and(|now| Some(now.tag) != object.tag)
    {
        return Err(object.changed());
    }
    Ok(())
}

fn with_remedy(cause: &Error) -> Error {
    let hint = "max_bad_records lets a number of each file's bad records be passed over";
    cause.clone().with_hint(cause.hint().unwrap_or(hint))
}
