//! The files that hold runs. Checkpoint `n` adds the file `runs-n`, which has the runs that are new
//! and those that it has copied out of files that are mostly dead. No file changes after that.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::sync_channel;

use serde::{Deserialize, Serialize};
use viewmill_change::{ChangeBatch, Code, Error, Result, ipc};

use crate::disk::DiskFile;
use crate::folder::{DataFolder, RUNS, SYNC_BYTES, number};
use crate::run::Run;

/// With more files than this in use, the small ones are merged.
const MAX_FILES: usize = 16;
const COMPRESSING_THREADS: usize = 2;
/// How many runs each of those may be ahead of the disk.
const COMPRESSED_AHEAD: usize = 2;

pub(crate) fn runs_name(number: u64) -> String {
    format!("{RUNS}-{number:010}")
}

/// Where a run is, and what is known of it without reading it. This is part of the stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Extent {
    file: u64,
    offset: u64,
    pub(crate) bytes: u64,
    sum: u32,
    columns: usize,
    pub(crate) rows: usize,
    /// The sum of its diffs, and how many of them are not above zero.
    pub(crate) total: i64,
    pub(crate) retractions: usize,
}

struct RunFile {
    path: PathBuf,
    file: Arc<dyn DiskFile>,
}

/// A run in a file that is open, so that it can be read even after a checkpoint has removed the file.
#[derive(Clone)]
pub(crate) struct Filed {
    file: Arc<RunFile>,
    pub extent: Extent,
}

impl Filed {
    fn damaged(&self) -> Error {
        Code::Damaged
            .error(format!("the run at byte {} is damaged", self.extent.offset))
            .at(self.file.path.display())
            .with_hint("restore the folder from a backup; or else rebuild a view, or drop a table")
    }

    fn unchecked_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.extent.bytes as usize];
        match self.file.file.read_at(&mut bytes, self.extent.offset) {
            Ok(()) => Ok(bytes),
            Err(cause) if cause.kind() == ErrorKind::UnexpectedEof => Err(self.damaged()),
            Err(cause) => Err(Error::from(cause).at(self.file.path.display())),
        }
    }

    fn bytes(&self) -> Result<Vec<u8>> {
        let bytes = self.unchecked_bytes()?;
        if crc32fast::hash(&bytes) == self.extent.sum { Ok(bytes) } else { Err(self.damaged()) }
    }

    pub fn read(&self, columns: Option<&[usize]>) -> Result<ChangeBatch> {
        let places = columns.map(|columns| [columns, &[self.extent.columns]].concat());
        let arrays = ipc::decode_some(&self.bytes()?, places)?;
        Ok(ChangeBatch::from_arrays(arrays))
    }
}

/// Finds the runs that a checkpoint names.
pub struct RunFiles {
    folder: DataFolder,
    open: HashMap<u64, Arc<RunFile>>,
}

impl RunFiles {
    pub fn new(folder: &DataFolder) -> Self {
        Self { folder: folder.clone(), open: HashMap::new() }
    }

    /// It reads nothing, and fails only if the file is missing.
    pub fn find(&mut self, extent: Extent) -> Result<Run> {
        if !self.open.contains_key(&extent.file) {
            let name = runs_name(extent.file);
            if !self.folder.names()?.contains(&name) {
                return Err(self.folder.damaged(&name, "the file is missing"));
            }
            let file = self.folder.on(&name, || self.folder.disk.append(&name))?.into();
            let path = self.folder.disk.path().join(name);
            self.open.insert(extent.file, Arc::new(RunFile { path, file }));
        }
        Ok(Run::at(Filed { file: self.open[&extent.file].clone(), extent }))
    }
}

/// Gives each run of one checkpoint a place in its folder.
pub(crate) struct RunWriter {
    folder: DataFolder,
    number: u64,
    /// It is made for the first run that is written.
    file: Option<Arc<RunFile>>,
    length: u64,
    synced: u64,
    /// A backup has none of the runs, and must not copy one that is damaged.
    is_backup: bool,
    placed: HashMap<usize, (Run, Filed)>,
}

impl RunWriter {
    pub fn new(folder: &DataFolder, number: u64, is_backup: bool) -> Self {
        let (folder, placed) = (folder.clone(), HashMap::new());
        Self { folder, number, file: None, length: 0, synced: 0, is_backup, placed }
    }

    /// It is given all the checkpoint's runs at once. `watch` can end it.
    pub fn place(&mut self, runs: &[&Run], watch: &dyn Fn() -> Result<()>) -> Result<()> {
        let staying = if self.is_backup { BTreeSet::new() } else { self.staying_files(runs)? };
        let mut new = Vec::new();
        let mut seen = HashSet::new();
        for &run in runs.iter().filter(|run| seen.insert(run.identity())) {
            watch()?;
            let filed = match run.filed() {
                Some(filed) if staying.contains(&filed.extent.file) => filed,
                Some(filed) if self.is_backup => self.append(&filed.bytes()?, filed.extent)?,
                // A damaged run stays so under its old checksum, and costs only those who read it.
                Some(filed) => self.append(&filed.unchecked_bytes()?, filed.extent)?,
                None => {
                    new.push(run);
                    continue;
                }
            };
            self.placed.insert(run.identity(), (run.clone(), filed));
        }
        self.write(&new, watch)?;
        match &self.file {
            Some(open) => self.folder.on(&runs_name(self.number), || {
                open.file.sync().and_then(|()| self.folder.disk.sync())
            }),
            None => Ok(()),
        }
    }

    /// The files whose runs are left where they are.
    fn staying_files(&self, runs: &[&Run]) -> Result<BTreeSet<u64>> {
        let mut live_bytes = BTreeMap::<u64, u64>::new();
        for filed in runs.iter().filter_map(|run| run.filed()) {
            *live_bytes.entry(filed.extent.file).or_default() += filed.extent.bytes;
        }
        let mut files = Vec::new();
        for name in self.folder.names()? {
            if let Some(file) = number(&name, RUNS)
                && let Some(&live) = live_bytes.get(&file)
                && let (length, _) = self.folder.on(&name, || self.folder.disk.read(&name))?
                && 2 * live > length
            {
                files.push((live, file));
            }
        }
        if files.len() > MAX_FILES {
            // Each merged file is smaller than the others together, so a run is seldom copied.
            files.sort_unstable();
            let smaller = |at: usize| files[..at].iter().map(|(live, _)| live).sum::<u64>();
            let last = (1..files.len()).rfind(|&at| files[at].0 <= smaller(at)).unwrap_or(1);
            files.drain(..=last);
        }
        Ok(files.into_iter().map(|(_, file)| file).collect())
    }

    /// Other threads compress the runs in turns, while this one waits for the disk.
    fn write(&mut self, runs: &[&Run], watch: &dyn Fn() -> Result<()>) -> Result<()> {
        std::thread::scope(|scope| {
            let start = |first: usize| {
                let (sender, receiver) = sync_channel(COMPRESSED_AHEAD);
                let own = runs[first..].iter().step_by(COMPRESSING_THREADS);
                scope.spawn(move || {
                    own.into_iter().try_for_each(|run| sender.send(compressed(run)).ok())
                });
                receiver
            };
            let threads = Vec::from_iter((0..COMPRESSING_THREADS.min(runs.len())).map(start));
            for (&run, thread) in runs.iter().zip(threads.iter().cycle()) {
                watch()?;
                let (bytes, extent) = thread.recv().expect("it sends each of its runs")?;
                let filed = self.append(&bytes, extent)?;
                self.placed.insert(run.identity(), (run.clone(), filed));
            }
            Ok(())
        })
    }

    /// Adds a run's `bytes` to the new file, and gives `extent` their place.
    fn append(&mut self, bytes: &[u8], extent: Extent) -> Result<Filed> {
        let name = runs_name(self.number);
        let file = match &self.file {
            Some(file) => file.clone(),
            None => {
                let file = self.folder.create(&name, self.number)?.file;
                let path = self.folder.disk.path().join(&name);
                self.file.insert(Arc::new(RunFile { path, file })).clone()
            }
        };
        let extent = Extent { file: self.number, offset: self.length, ..extent };
        self.folder.on(&name, || file.file.write(bytes))?;
        self.length += extent.bytes;
        if self.length > self.synced + SYNC_BYTES {
            self.folder.on(&name, || file.file.sync())?;
            self.synced = self.length;
        }
        Ok(Filed { file, extent })
    }

    pub fn extent(&self, run: &Run) -> Extent {
        self.placed[&run.identity()].1.extent.clone()
    }

    /// Tells each run where it now is, once the checkpoint counts. Returns the files that it uses.
    pub fn settle(&self) -> BTreeSet<u64> {
        if !self.is_backup {
            self.placed.values().for_each(|(run, filed)| run.set_filed(filed.clone()));
        }
        self.placed.values().map(|(_, filed)| filed.extent.file).collect()
    }

    pub fn bytes(&self) -> u64 {
        self.placed.values().map(|(_, filed)| filed.extent.bytes).sum()
    }
}

/// A run's bytes, and an extent that lacks only their place.
fn compressed(run: &Run) -> Result<(Vec<u8>, Extent)> {
    let rows = run.read()?;
    let bytes = ipc::compress(&rows.stored_arrays())?;
    let (total, retractions) = run.tally();
    let extent = Extent {
        file: 0,
        offset: 0,
        bytes: bytes.len() as u64,
        sum: crc32fast::hash(&bytes),
        columns: rows.columns().len(),
        rows: rows.len(),
        total,
        retractions,
    };
    Ok((bytes, extent))
}
