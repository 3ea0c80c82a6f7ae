//! The compression of a whole text file, or of a request's body.

use std::io::{self, Read};
use std::path::Path;

use viewmill_change::{Code, Error, Result};

use crate::input::Bytes;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Packing {
    Gzip,
    Zstd,
}

impl Packing {
    /// The one that a file's extension stands for.
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_lowercase().as_str() {
            "gz" => Some(Self::Gzip),
            "zst" => Some(Self::Zstd),
            _ => None,
        }
    }

    pub fn unpack(self, packed: Bytes) -> Result<Bytes> {
        Ok(match self {
            Self::Gzip => Box::new(Unpacked("gzip", flate2::read::MultiGzDecoder::new(packed))),
            Self::Zstd => Box::new(Unpacked("zstd", zstd::Decoder::new(packed)?)),
        })
    }
}

/// Tells damaged data, for which it names the compression, from a failure to get the data.
struct Unpacked<R>(&'static str, R);

impl<R: Read> Read for Unpacked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.read(buffer).map_err(|cause| {
            let is_passed_on = cause.get_ref().is_some_and(|inner| inner.is::<Error>());
            if is_passed_on || cause.raw_os_error().is_some() {
                return cause;
            }
            let message = format!("it cannot be read as {}: {cause}", self.0);
            io::Error::other(Code::BadData.error(message))
        })
    }
}
