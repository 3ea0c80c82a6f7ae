//! Avro's files: a header with the schema, and then blocks of records.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Write};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use viewmill_change::{Code, Result, text};

use super::read::{block, cut_short, long};
use super::{Schema, bad, schema_text, write, write_row};
use crate::input::Bytes;

const MAGIC: &[u8; 4] = b"Obj\x01";
const MAX_BLOCK_BYTES: u64 = 256 << 20;

type Marker = [u8; 16];

pub(crate) struct Container {
    input: BufReader<Bytes>,
    pub schema: Schema,
    codec: String,
    marker: Marker,
    block: Vec<u8>,
    /// How many of the block's bytes have been read, and how many of its records have not.
    read: usize,
    left: u64,
}

fn too_big() -> viewmill_change::Error {
    Code::Limit.error(format!("a block of the file has over {} MiB", MAX_BLOCK_BYTES >> 20))
}

fn whole(input: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(MAX_BLOCK_BYTES + 1).read_to_end(&mut bytes).map_err(bad)?;
    if bytes.len() as u64 > MAX_BLOCK_BYTES { Err(too_big()) } else { Ok(bytes) }
}

fn exactly(input: &mut impl Read, count: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(count.min(MAX_BLOCK_BYTES + 1)).read_to_end(&mut bytes)?;
    match bytes.len() as u64 {
        length if length > MAX_BLOCK_BYTES => Err(too_big()),
        length if length < count => Err(cut_short()),
        _ => Ok(bytes),
    }
}

fn counted(input: &mut impl Read) -> Result<Vec<u8>> {
    let count = long(input)?;
    exactly(input, count as u64)
}

impl Container {
    pub fn open(bytes: Bytes) -> Result<Self> {
        let (mut input, mut text, mut codec) = (BufReader::new(bytes), Vec::new(), "null".into());
        if exactly(&mut input, 4)? != MAGIC {
            return Err(bad("the file does not start as one does"));
        }
        while let count @ 1.. = block(&mut input)? {
            for _ in 0..count {
                match (&counted(&mut input)?[..], counted(&mut input)?) {
                    (b"avro.schema", value) => text = value,
                    (b"avro.codec", value) => codec = String::from_utf8_lossy(&value).into(),
                    _ => {}
                }
            }
        }
        let (mut schema, mut marker) = (Schema::default(), Marker::default());
        schema.add(&text)?;
        input.read_exact(&mut marker).map_err(|_| cut_short())?;
        Ok(Self { input, schema, codec, marker, block: Vec::new(), read: 0, left: 0 })
    }

    fn unpacked(&self, packed: Vec<u8>) -> Result<Vec<u8>> {
        match self.codec.as_str() {
            "null" => Ok(packed),
            "deflate" => whole(flate2::read::DeflateDecoder::new(&packed[..])),
            "zstandard" => whole(zstd::Decoder::new(&packed[..])?),
            "snappy" => {
                let (packed, sum) = packed.split_last_chunk().ok_or_else(cut_short)?;
                if snap::raw::decompress_len(packed).map_err(bad)? as u64 > MAX_BLOCK_BYTES {
                    return Err(too_big());
                }
                let bytes = snap::raw::Decoder::new().decompress_vec(packed).map_err(bad)?;
                if crc32fast::hash(&bytes).to_be_bytes() == *sum {
                    Ok(bytes)
                } else {
                    Err(bad("a block's checksum is wrong"))
                }
            }
            other => Err(Code::Unsupported
                .error(format!("the Avro codec {} is not supported", text::shortened(other.into())))
                .with_hint("write it with deflate, snappy or zstandard")),
        }
    }

    /// Has `take` read the next record from the start of its input, if there is one.
    pub fn next(&mut self, take: impl FnOnce(&Schema, &mut &[u8]) -> Result<()>) -> Result<bool> {
        while self.left == 0 {
            if self.read < self.block.len() {
                return Err(bad("a block has bytes after its last record"));
            } else if self.input.fill_buf()?.is_empty() {
                return Ok(false);
            }
            let (count, packed) = (long(&mut self.input)? as u64, counted(&mut self.input)?);
            if exactly(&mut self.input, 16)? != self.marker {
                return Err(bad("a block does not end in the file's marker"));
            }
            (self.block, self.read, self.left) = (self.unpacked(packed)?, 0, count);
            if count > self.block.len() as u64 {
                return Err(cut_short());
            }
        }
        let mut rest = &self.block[self.read..];
        take(&self.schema, &mut rest)?;
        self.read = self.block.len() - rest.len();
        self.left -= 1;
        Ok(true)
    }
}

pub(crate) struct ContainerWriter {
    pub out: BufWriter<File>,
    marker: Marker,
}

impl ContainerWriter {
    pub fn new(file: File, schema: &SchemaRef) -> Result<Self> {
        let (mut header, marker) = (MAGIC.to_vec(), rand::random::<Marker>());
        write::long(1, &mut header);
        write::bytes(b"avro.schema", &mut header);
        write::bytes(schema_text("value", schema.fields())?.as_bytes(), &mut header);
        write::long(0, &mut header);
        let mut out = BufWriter::new(file);
        out.write_all(&[&header[..], &marker].concat())?;
        Ok(Self { out, marker })
    }

    pub fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        const BLOCK_BYTES: usize = 1 << 20;
        let (mut block, mut count) = (Vec::new(), 0);
        for row in 0..rows.num_rows() {
            write_row(rows.columns(), row, &mut block)?;
            count += 1;
            if block.len() >= BLOCK_BYTES || row + 1 == rows.num_rows() {
                let mut framed = Vec::new();
                write::long(std::mem::take(&mut count), &mut framed);
                write::bytes(&std::mem::take(&mut block), &mut framed);
                self.out.write_all(&framed).and_then(|()| self.out.write_all(&self.marker))?;
            }
        }
        Ok(())
    }
}
