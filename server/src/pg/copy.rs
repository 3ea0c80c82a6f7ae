//! `COPY ... FROM STDIN` and `COPY ... TO STDOUT`. A load reaches its table only once all of it has
//! arrived and been decoded.

use std::cell::Cell;
use std::io::Write;

use arrow::array::RecordBatch;
use bytes::BufMut;
use memmap2::Mmap;
use pgwire::messages::PgWireFrontendMessage as Message;
use pgwire::messages::copy::{CopyDone, CopyInResponse, CopyOutResponse};
use tempfile::SpooledData;
use viewmill_change::zone::Zone;
use viewmill_change::{BATCH_ROWS, ChangeBatch, Code, Column, Error, OptionList, Result};
use viewmill_engine::Loading;
use viewmill_format::{BINARY_COPY_HEADER, CopyField, CopyFormat, CopyKind};
use viewmill_sql::Path;

use super::connection::Connection;
use super::decode;
use super::encode::Encoder;
use super::stream::Stream;
use super::wire::{Messages, violation};
use crate::{MAX_LOAD_BYTES, too_much_to_load};

const MAX_BYTES_IN_MEMORY: usize = 8 << 20;

impl Connection<'_> {
    /// Says how many rows it loaded.
    pub fn copy_in(
        &mut self,
        table: &Path,
        names: &[String],
        options: &OptionList,
        more: bool,
    ) -> Result<usize> {
        let (definitions, ..) = self.client.loaded_table(table)?;
        let all: Vec<Column> =
            definitions.into_iter().map(|definition| definition.column).collect();
        let named = |name: &String| {
            all.iter().find(|column| column.name == *name).cloned().ok_or_else(|| {
                viewmill_format::no_column(name, all.iter().map(|column| &column.name))
            })
        };
        let columns = if names.is_empty() {
            all.clone()
        } else {
            names.iter().map(named).collect::<Result<_>>()?
        };
        let names_of =
            |columns: &[Column]| Vec::from_iter(columns.iter().map(|it| it.name.clone()));
        let format = CopyFormat::new(options.clone(), names_of(&columns), Some(&names_of(&all)))?;
        let code = format.kind == CopyKind::Binary;
        self.wire.send(CopyInResponse::new(
            code.into(),
            columns.len() as i16,
            vec![code.into(); columns.len()],
        ))?;
        self.wire.flush()?;
        let data = self.receive_data()?;

        let blame = |error: Error| error.at(format_args!("COPY {table}"));
        let data = format.decoded((*data).as_ref()).map_err(blame)?;
        let mut rest = &data[..];
        format.read_header(&mut rest).map_err(blame)?;
        let mut batches = Vec::new();
        let mut count = 0;
        loop {
            self.client.interrupt().check().and_then(|()| self.client.check_memory())?;
            let place = |row: usize| {
                format!("COPY {table}, line {}", count + row + 1 + usize::from(format.has_header()))
            };
            let mut rows = Vec::new();
            while rows.len() < BATCH_ROWS
                && let Some(row) =
                    format.read(&mut rest).map_err(|error| error.at(place(rows.len())))?
            {
                if row.len() != columns.len() {
                    let error = Code::BadCopy.error(format!(
                        "the row has {} fields, not {}",
                        row.len(),
                        columns.len()
                    ));
                    return Err(error
                        .at(place(rows.len()))
                        .with_hint("check FORMAT and DELIMITER"));
                }
                rows.push(row);
            }
            if rows.is_empty() {
                return self
                    .client
                    .load(table, &columns, &batches, &[], Loading::Inserts, more)
                    .map(|_| count);
            }
            let batch = decoded(&rows, &columns, code, self.client.zone())
                .map_err(|(row, error)| error.at(place(row)))?;
            batches.push(self.client.keep(batch));
            count += rows.len();
        }
    }

    /// A large load waits in a file.
    fn receive_data(&mut self) -> Result<Box<dyn AsRef<[u8]>>> {
        let (mut data, mut bytes) = (tempfile::spooled_tempfile(MAX_BYTES_IN_MEMORY), 0);
        loop {
            match self.wire.receive()? {
                Message::CopyData(part) if bytes + part.data.len() > MAX_LOAD_BYTES => {
                    return Err(too_much_to_load());
                }
                Message::CopyData(part) => {
                    let no_room = |error| Error::from(error).at("the temporary file of a COPY");
                    data.write_all(&part.data).map_err(no_room)?;
                    bytes += part.data.len();
                }
                Message::CopyDone(_) => {
                    return Ok(match data.into_inner() {
                        SpooledData::InMemory(data) => Box::new(data.into_inner()),
                        // SAFETY: the file has no name by which another program could change it.
                        SpooledData::OnDisk(file) => Box::new(unsafe { Mmap::map(&file)? }),
                    });
                }
                Message::CopyFail(failure) => {
                    return Err(Code::Cancelled
                        .error(format!("the client gave up the COPY: {}", failure.message)));
                }
                Message::Flush(_) | Message::Sync(_) => {}
                _ => {
                    self.wire.is_broken = true;
                    return Err(violation("a COPY was left unfinished"));
                }
            }
            self.client.interrupt().check().and_then(|()| self.client.check_memory())?;
        }
    }

    /// Says how many rows it sent.
    pub fn copy_out(&mut self, mut rows: Stream, options: &OptionList) -> Result<usize> {
        let fields = rows.schema.fields().clone();
        let names = fields.iter().map(|field| field.name().clone()).collect();
        let format = CopyFormat::new(options.clone(), names, None)?;
        let (binary, width) = (format.kind == CopyKind::Binary, fields.len() as i16);
        self.wire.send(CopyOutResponse::new(
            binary.into(),
            width,
            vec![binary.into(); fields.len()],
        ))?;
        // Drivers expect the binary header in the same message as the first row.
        let start = Cell::new(if binary { BINARY_COPY_HEADER } else { &[] });
        if format.has_header() {
            self.wire.message(b'd', &mut |out| format.write_header(out))?;
        }
        let schema = rows.schema.clone();
        let encode = |batch: &RecordBatch, out: &mut dyn Messages| {
            let mut columns = Encoder::all(batch, &schema)?;
            for row in 0..batch.num_rows() {
                out.message(b'd', &mut |out| {
                    if binary {
                        out.put_slice(start.take());
                        out.put_i16(width);
                        return columns
                            .iter_mut()
                            .try_for_each(|column| column.field(row, true, out));
                    }
                    let line = out.len();
                    for (index, column) in columns.iter_mut().enumerate() {
                        format.write(index, column.text(row)?, out);
                    }
                    format.end_line(line, out)
                })?;
            }
            Ok(())
        };
        let interrupt = self.client.interrupt();
        let mut count = 0;
        // The row that has the header is this client's alone.
        if binary && let Some(first) = rows.next(self.wire, interrupt, 1, None)? {
            encode(&first, self.wire)?;
            count += 1;
        }
        count += rows.send_all(self.wire, interrupt, &format!("copy {options:?}"), encode)?;
        if binary {
            self.wire.message(b'd', &mut |out| {
                out.put_slice(start.take());
                out.put_i16(-1);
                Ok(())
            })?;
        }
        self.wire.send(CopyDone::new()).map(|()| count)
    }
}

/// On failure, the first bad row of the first column that has one.
fn decoded(
    rows: &[Vec<CopyField>],
    columns: &[Column],
    binary: bool,
    zone: Zone,
) -> Result<ChangeBatch, (usize, Error)> {
    let column = |(index, column): (usize, &Column)| {
        let cells = Vec::from_iter(rows.iter().map(|row| row[index].as_deref()));
        let values = decode::column(&column.data_type, &cells, binary, zone).map_err(|error| {
            let alone = |row: usize| {
                Some((
                    row,
                    decode::column(&column.data_type, &cells[row..=row], binary, zone).err()?,
                ))
            };
            let (row, error) = (0..cells.len()).find_map(alone).unwrap_or((0, error));
            (row, column.blame(error))
        })?;
        column.violations(&values).into_iter().next().map_or(Ok(values), Err)
    };
    Ok(ChangeBatch::new(
        columns.iter().enumerate().map(column).collect::<Result<_, _>>()?,
        vec![1; rows.len()],
    ))
}
