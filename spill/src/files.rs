//! The spill files, and the regions of them that are in use. A region's room on the disk is given
//! back when its last user lets go, and its place in the file is used again.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use memmap2::{MmapOptions, MmapRaw};
use parking_lot::Mutex;
use viewmill_change::{Code, Result};

use crate::resident::page_bytes;

/// About how much a writer gathers for one region.
pub const REGION_BYTES: usize = 256 << 10;
/// How far a file may grow. All of that is mapped at once, which takes only addresses.
const FILE_BYTES: usize = 4 << 30;

pub(crate) struct Files {
    folder: PathBuf,
    open: Mutex<Vec<Weak<SpillFile>>>,
}

struct SpillFile {
    folder: PathBuf,
    file: File,
    mapping: MmapRaw,
    /// The start and the length of each stretch that no region has.
    gaps: Mutex<BTreeMap<usize, usize>>,
    used_bytes: AtomicUsize,
}

/// Some bytes on disk, which never change.
pub struct Region {
    file: Arc<SpillFile>,
    start: usize,
    len: usize,
    sum: u32,
    is_checked: AtomicBool,
}

impl Files {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, open: Mutex::default() }
    }

    fn all(&self) -> Vec<Arc<SpillFile>> {
        self.open.lock().iter().filter_map(Weak::upgrade).collect()
    }

    pub fn used_bytes(&self) -> usize {
        self.all().iter().map(|file| file.used_bytes.load(Ordering::Relaxed)).sum()
    }

    /// Whether `address` is that of bytes in a region.
    pub fn holds(&self, address: *const u8) -> bool {
        let has = |file: &Arc<SpillFile>| {
            address.addr().wrapping_sub(file.mapping.as_ptr().addr()) < file.mapping.len()
        };
        self.all().iter().any(has)
    }

    pub fn write(&self, bytes: &[u8]) -> Result<Region> {
        let write = || {
            let (file, start) = self.find_room(room_for(bytes.len()))?;
            let sum = crc32fast::hash(bytes);
            let region = Region { file, start, len: bytes.len(), sum, is_checked: false.into() };
            if is_nearly_full(&region.file.file) {
                return Err(io::Error::new(io::ErrorKind::StorageFull, "the disk is nearly full"));
            }
            region.file.file.write_all_at(bytes, start as u64).map(|()| region)
        };
        write().map_err(|cause| {
            let error = Code::of_disk(&cause).error(cause.to_string());
            error.at(format_args!("state cannot be moved to {}", self.folder.display()))
        })
    }

    fn find_room(&self, bytes: usize) -> io::Result<(Arc<SpillFile>, usize)> {
        for file in self.all() {
            if let Some(start) = file.take_room(bytes) {
                return Ok((file, start));
            }
        }
        let file = Arc::new(SpillFile::create(&self.folder, FILE_BYTES.max(bytes))?);
        let start = file.take_room(bytes).expect("the file is new");
        let mut open = self.open.lock();
        open.retain(|other| other.strong_count() > 0);
        open.push(Arc::downgrade(&file));
        Ok((file, start))
    }
}

/// A region has whole pages, so that they can be given back.
fn room_for(bytes: usize) -> usize {
    bytes.max(1).next_multiple_of(page_bytes())
}

impl SpillFile {
    fn create(folder: &Path, bytes: usize) -> io::Result<Self> {
        std::fs::create_dir_all(folder)?;
        let file = tempfile::tempfile_in(folder)?;
        if is_in_memory(&file) {
            return Err(io::Error::other("that folder is itself in memory"));
        }
        Ok(Self {
            folder: folder.into(),
            mapping: MmapOptions::new().len(bytes).map_raw_read_only(&file)?,
            file,
            gaps: Mutex::new([(0, bytes)].into()),
            used_bytes: 0.into(),
        })
    }

    fn take_room(&self, bytes: usize) -> Option<usize> {
        let mut gaps = self.gaps.lock();
        let (&start, &length) = gaps.iter().find(|(_, length)| **length >= bytes)?;
        gaps.remove(&start);
        if length > bytes {
            gaps.insert(start + bytes, length - bytes);
        }
        self.used_bytes.fetch_add(bytes, Ordering::Relaxed);
        Some(start)
    }

    fn give_back(&self, start: usize, bytes: usize) {
        punch_hole(&self.file, start, bytes);
        self.used_bytes.fetch_sub(bytes, Ordering::Relaxed);
        let mut gaps = self.gaps.lock();
        let length = bytes + gaps.remove(&(start + bytes)).unwrap_or(0);
        match gaps.range_mut(..start).next_back() {
            Some((before, own)) if before + *own == start => *own += length,
            _ => drop(gaps.insert(start, length)),
        }
    }
}

/// The last of a disk is left to the data folder's log, so that rows can still be deleted.
fn is_nearly_full(file: &File) -> bool {
    const SPARED_BYTES: f64 = (512 << 20) as f64;
    const SPARED_SHARE: f64 = 0.05;
    // SAFETY: the struct is plain numbers, and the call only writes to it.
    let (outcome, facts) = unsafe {
        let mut facts: libc::statvfs = std::mem::zeroed();
        (libc::fstatvfs(file.as_raw_fd(), &mut facts), facts)
    };
    let [free, all] = [facts.f_bavail, facts.f_blocks].map(|it| it as f64 * facts.f_frsize as f64);
    outcome == 0 && free < SPARED_BYTES.min(all * SPARED_SHARE)
}

#[cfg(target_os = "linux")]
fn punch_hole(file: &File, start: usize, bytes: usize) {
    let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
    // SAFETY: no region has these bytes. If the call fails, they are only written over later.
    unsafe { libc::fallocate(file.as_raw_fd(), mode, start as i64, bytes as i64) };
}

#[cfg(target_os = "linux")]
fn is_in_memory(file: &File) -> bool {
    // SAFETY: the struct is plain numbers, and the call only writes to it.
    unsafe {
        let mut facts: libc::statfs = std::mem::zeroed();
        libc::fstatfs(file.as_raw_fd(), &mut facts) == 0 && facts.f_type == libc::TMPFS_MAGIC
    }
}

#[cfg(not(target_os = "linux"))]
fn punch_hole(_: &File, _: usize, _: usize) {}

#[cfg(not(target_os = "linux"))]
fn is_in_memory(_: &File) -> bool {
    false
}

impl Region {
    /// Its bytes, which are compared with their checksum when they are first read.
    ///
    /// Operators have no way to fail in the middle of a change. So damage is
    /// [thrown](viewmill_change::Error::throw), and becomes the failure of the view or the query.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.check_once();
        self.unchecked()
    }

    /// As [`Self::bytes`], for one who reads them through a parked batch.
    #[inline]
    pub fn check_once(&self) {
        if !self.is_checked.load(Ordering::Relaxed) {
            self.check();
        }
    }

    #[inline]
    pub(crate) fn unchecked(&self) -> &[u8] {
        // SAFETY: these bytes were written before the region was given out, and stay as they are
        // until it is dropped. The file has no name by which another program could change it.
        unsafe { std::slice::from_raw_parts(self.file.mapping.as_ptr().add(self.start), self.len) }
    }

    #[cold]
    fn check(&self) {
        if crc32fast::hash(self.unchecked()) != self.sum {
            let folder = self.file.folder.display();
            let message = format!("a spill file in {folder} is damaged at byte {}", self.start);
            let hint = "a view can be rebuilt, and a restart reads all again from the data folder";
            Code::Damaged.error(message).with_hint(hint).throw();
        }
        self.is_checked.store(true, Ordering::Relaxed);
    }

    pub fn disk_bytes(&self) -> usize {
        room_for(self.len)
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        self.file.give_back(self.start, self.disk_bytes());
    }
}
