//! Reads arguments that are optional or may be either text or bytes, and writes results straight
//! into a column's buffer, so that no row allocates.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, ListArray, NullBufferBuilder, StringArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field};
use viewmill_change::{Code, Error, Result};

use crate::catalog::arguments::{Arguments, Column, Input};
use crate::running::{check_watch, make_room};

/// The most bytes in one result, as in PostgreSQL.
const MAX_VALUE_BYTES: usize = (1 << 30) - 1;
/// The most elements in the arrays of one batch.
const MAX_ELEMENTS: usize = 1 << 27;
/// A text that is repeated to more bytes than this is written under the statement's watch.
const MAX_UNWATCHED_BYTES: usize = 16 << 10;

/// The bytes of a value that is either a text or bytes.
#[derive(Clone, Copy)]
pub(super) struct Raw<'a>(pub &'a [u8]);

impl<'a> Input<'a> for Raw<'a> {
    type Values = (&'a [i32], &'a [u8]);

    fn open(array: &'a ArrayRef) -> Self::Values {
        if let Some(texts) = array.as_string_opt::<i32>() {
            return (texts.value_offsets(), texts.value_data());
        }
        let bytes = array.as_binary::<i32>();
        (bytes.value_offsets(), bytes.value_data())
    }

    #[inline]
    fn read(&(offsets, data): &Self::Values, at: usize) -> Self {
        Raw(&data[offsets[at] as usize..offsets[at + 1] as usize])
    }
}

/// An argument that a call may leave out.
pub(super) struct Optional<'a, T: Input<'a>> {
    column: Option<Column<'a, T>>,
    default: T,
}

impl<'a, T: Input<'a> + Copy> Optional<'a, T> {
    /// Argument `at`, or `default` if the call has no such argument.
    pub fn new(call: &Arguments<'a>, at: usize, default: T) -> Self {
        Self { column: (at < call.values.len()).then(|| call.column(at)), default }
    }

    /// The value in `row`. None is NULL.
    #[inline]
    pub fn get(&self, row: usize) -> Option<T> {
        match &self.column {
            Some(column) => column.get(row),
            None => Some(self.default),
        }
    }
}

/// A column of texts or of bytes that is being written.
pub(super) struct Writer {
    data: Vec<u8>,
    offsets: Vec<i32>,
    nulls: NullBufferBuilder,
    /// Where the value that is being written starts in `data`.
    start: usize,
}

impl Writer {
    fn new(rows: usize) -> Self {
        let mut offsets = Vec::with_capacity(rows + 1);
        offsets.push(0);
        Self { data: Vec::new(), offsets, nulls: NullBufferBuilder::new(rows), start: 0 }
    }

    /// Fails if the current value has no room for so many more bytes.
    #[inline]
    fn check_room(&self, bytes: usize) -> Result<()> {
        if bytes > MAX_VALUE_BYTES - (self.data.len() - self.start) {
            return Err(Code::Limit.error("a text or bytes value would be over 1 GiB long"));
        } else if bytes > self.data.capacity() - self.data.len() {
            make_room(self.data.len() + bytes)?;
        }
        Ok(())
    }

    /// Adds to the current value.
    #[inline]
    pub fn push(&mut self, piece: impl AsRef<[u8]>) -> Result<()> {
        let piece = piece.as_ref();
        self.check_room(piece.len())?;
        self.data.extend_from_slice(piece);
        Ok(())
    }

    #[inline]
    pub fn push_char(&mut self, c: char) -> Result<()> {
        if c.is_ascii() {
            return self.push([c as u8]);
        }
        self.push(c.encode_utf8(&mut [0; 4]).as_bytes())
    }

    pub fn push_repeated(&mut self, piece: &str, times: usize) -> Result<()> {
        let bytes = piece.len().saturating_mul(times);
        if bytes == 0 {
            return Ok(());
        }
        self.check_room(bytes)?;
        let from = self.data.len();
        self.data.reserve(bytes);
        self.data.extend_from_slice(piece.as_bytes());
        while self.data.len() < from + bytes {
            let written = self.data.len() - from;
            if written > MAX_UNWATCHED_BYTES {
                check_watch()?;
            }
            self.data.extend_from_within(from..from + written.min(bytes - written));
        }
        Ok(())
    }

    /// The current value so far, to be changed in place.
    pub fn current(&mut self) -> &mut [u8] {
        &mut self.data[self.start..]
    }

    #[inline]
    fn end_value(&mut self, is_valid: bool) -> Result<()> {
        self.start = self.data.len();
        self.offsets.push(i32::try_from(self.start).map_err(|_| batch_too_large())?);
        self.nulls.append(is_valid);
        Ok(())
    }

    fn finish(mut self, data_type: &DataType) -> Result<ArrayRef> {
        let offsets = OffsetBuffer::new(self.offsets.into());
        let nulls = self.nulls.finish();
        if *data_type == DataType::Binary {
            return Ok(Arc::new(BinaryArray::try_new(offsets, self.data.into(), nulls)?));
        }
        Ok(Arc::new(StringArray::try_new(offsets, self.data.into(), nulls)?))
    }
}

fn batch_too_large() -> Error {
    Code::Limit.error("the texts that a function gives for one batch are too large")
}

/// A result of texts or bytes, from what `write` pushes for each row. It returns false for NULL.
pub(super) fn write_each(
    call: &Arguments,
    mut write: impl FnMut(usize, &mut Writer) -> Result<bool>,
) -> Result<ArrayRef> {
    let mut out = Writer::new(call.rows);
    for stride in call.strides() {
        for row in stride? {
            let is_valid = write(row, &mut out)?;
            out.end_value(is_valid)?;
        }
    }
    out.finish(call.returns)
}

/// Likewise for a function of one argument, which gives NULL for NULL.
pub(super) fn write1<'a, A: Input<'a>>(
    call: &Arguments<'a>,
    mut write: impl FnMut(A, &mut Writer) -> Result<()>,
) -> Result<ArrayRef> {
    let a = call.column::<A>(0);
    write_each(call, |row, out| match a.get(row) {
        Some(a) => write(a, out).map(|()| true),
        None => Ok(false),
    })
}

/// Likewise for two arguments.
pub(super) fn write2<'a, A: Input<'a>, B: Input<'a>>(
    call: &Arguments<'a>,
    mut write: impl FnMut(A, B, &mut Writer) -> Result<()>,
) -> Result<ArrayRef> {
    let a = call.column::<A>(0);
    let b = call.column::<B>(1);
    write_each(call, |row, out| match (a.get(row), b.get(row)) {
        (Some(a), Some(b)) => write(a, b, out).map(|()| true),
        _ => Ok(false),
    })
}

/// Likewise for three.
pub(super) fn write3<'a, A: Input<'a>, B: Input<'a>, C: Input<'a>>(
    call: &Arguments<'a>,
    mut write: impl FnMut(A, B, C, &mut Writer) -> Result<()>,
) -> Result<ArrayRef> {
    let a = call.column::<A>(0);
    let b = call.column::<B>(1);
    let c = call.column::<C>(2);
    write_each(call, |row, out| match (a.get(row), b.get(row), c.get(row)) {
        (Some(a), Some(b), Some(c)) => write(a, b, c, out).map(|()| true),
        _ => Ok(false),
    })
}

/// A column of arrays of texts that is being written.
pub(super) struct ArrayWriter {
    elements: Writer,
    offsets: Vec<i32>,
    nulls: NullBufferBuilder,
}

impl ArrayWriter {
    pub fn new(rows: usize) -> Self {
        Self { elements: Writer::new(rows), offsets: vec![0], nulls: NullBufferBuilder::new(rows) }
    }

    /// Adds an element to the current array.
    pub fn push(&mut self, element: Option<&str>) -> Result<()> {
        if self.elements.offsets.len() > MAX_ELEMENTS {
            return Err(batch_too_large());
        }
        self.elements.push(element.unwrap_or(""))?;
        self.elements.end_value(element.is_some())
    }

    pub fn end_array(&mut self, is_valid: bool) {
        self.offsets.push(self.elements.offsets.len() as i32 - 1);
        self.nulls.append(is_valid);
    }

    pub fn finish(mut self) -> Result<ArrayRef> {
        arrays_of(self.elements.finish(&DataType::Utf8)?, self.offsets, self.nulls.finish())
    }
}

/// Cuts `elements` into arrays at `offsets`.
pub(super) fn arrays_of(
    elements: ArrayRef,
    offsets: Vec<i32>,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let field = Arc::new(Field::new_list_field(elements.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(field, OffsetBuffer::new(offsets.into()), elements, nulls)?))
}

/// A result of arrays, from the texts that `write` pushes for each row. It returns false for NULL.
pub(super) fn write_arrays(
    call: &Arguments,
    mut write: impl FnMut(usize, &mut ArrayWriter) -> Result<bool>,
) -> Result<ArrayRef> {
    let mut out = ArrayWriter::new(call.rows);
    for stride in call.strides() {
        for row in stride? {
            let is_valid = write(row, &mut out)?;
            out.end_array(is_valid);
        }
    }
    out.finish()
}
