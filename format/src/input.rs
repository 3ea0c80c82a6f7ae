//! A file's bytes, which can be read from their start more than once.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use viewmill_change::{Code, Result};

pub type Bytes = Box<dyn Read + Send>;

#[derive(Clone)]
pub enum Input {
    File(Arc<File>),
    /// It serves the formats that are read in order, which are all but Parquet and Arrow.
    Stream(Arc<dyn Fn() -> Bytes + Send + Sync>),
}

impl From<File> for Input {
    fn from(file: File) -> Self {
        Self::File(file.into())
    }
}

impl Input {
    /// All the bytes. Reading them disturbs no other reader.
    pub fn bytes(&self) -> Bytes {
        match self {
            Self::File(file) => Box::new(At { file: file.clone(), place: 0 }),
            Self::Stream(open) => open(),
        }
    }

    pub(crate) fn file(&self) -> Result<File> {
        match self {
            Self::File(file) => Ok(file.try_clone()?),
            Self::Stream(_) => Err(Code::Internal.error("this format cannot be read as a stream")),
        }
    }
}

/// A place in a file. Clones of a `File` would share theirs.
#[derive(Clone)]
pub(crate) struct At {
    pub file: Arc<File>,
    pub place: u64,
}

impl Read for At {
    fn read(&mut self, bytes: &mut [u8]) -> std::io::Result<usize> {
        self.file.read_at(bytes, self.place).inspect(|count| self.place += *count as u64)
    }
}
