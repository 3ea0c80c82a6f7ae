//! All that the data folder asks of a file system, so that a test can pass in one that crashes.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// One folder. A name that is made, changed or removed lasts only after [`Self::sync`].
pub trait Disk: Send + Sync {
    /// Where it is, for messages and for temporary files.
    fn path(&self) -> &Path;
    fn names(&self) -> io::Result<Vec<String>>;
    /// A file's length and its bytes.
    fn read(&self, name: &str) -> io::Result<(u64, Box<dyn Read>)>;
    /// Opens a file to add to it or to read parts of it, and makes it if need be.
    fn append(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

/// What is done to it lasts only after [`Self::sync`].
pub trait DiskFile: Send + Sync {
    fn write(&self, bytes: &[u8]) -> io::Result<()>;
    /// Fills `bytes` from an `offset`. It still works once the file has lost its name.
    fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()>;
    fn truncate(&self, bytes: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

pub struct LocalDisk {
    path: PathBuf,
    /// The folder itself, which is locked for as long as this lives.
    folder: File,
}

impl LocalDisk {
    pub fn open(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let missing = Vec::from_iter(path.ancestors().take_while(|folder| !folder.exists()));
        fs::create_dir_all(&path)?;
        missing
            .iter()
            .filter_map(|folder| folder.parent())
            .try_for_each(|parent| File::open(parent)?.sync_all())?;
        let folder = File::open(&path)?;
        // A process that has just been killed takes a moment to let go.
        for _ in 0..100 {
            match folder.try_lock() {
                Err(TryLockError::WouldBlock) => {
                    std::thread::sleep(std::time::Duration::from_millis(10))
                }
                Err(TryLockError::Error(error)) => return Err(error),
                Ok(()) => return Ok(Self { path, folder }),
            }
        }
        Err(io::Error::new(ErrorKind::ResourceBusy, "the data folder is in use by another process"))
    }
}

impl Disk for LocalDisk {
    fn path(&self) -> &Path {
        &self.path
    }

    fn names(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.path)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into()))
            .collect()
    }

    fn read(&self, name: &str) -> io::Result<(u64, Box<dyn Read>)> {
        let file = File::open(self.path.join(name))?;
        Ok((file.metadata()?.len(), Box::new(io::BufReader::with_capacity(256 << 10, file))))
    }

    fn append(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(
            File::options().read(true).append(true).create(true).open(self.path.join(name))?,
        ))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        self.folder.sync_all()
    }
}

impl DiskFile for File {
    fn write(&self, bytes: &[u8]) -> io::Result<()> {
        (&mut &*self).write_all(bytes)
    }

    fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(bytes, offset)
    }

    fn truncate(&self, bytes: u64) -> io::Result<()> {
        self.set_len(bytes)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
