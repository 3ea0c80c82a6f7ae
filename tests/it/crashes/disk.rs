//! A folder in memory that knows what has been synced, and fails when it is told to.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;
use std::sync::{Arc, Mutex};

use rand::prelude::*;
use viewmill_store::{Disk, DiskFile};

#[derive(Clone, Default)]
struct Contents {
    now: Vec<u8>,
    synced: Vec<u8>,
}

/// Names that are given to files, or with None taken away, in one atomic step.
type Naming = Vec<(String, Option<usize>)>;

#[derive(Clone, Default)]
struct State {
    files: Vec<Contents>,
    synced_names: BTreeMap<String, usize>,
    unsynced: Vec<Naming>,
    steps: usize,
    /// The step that fails, and whether all later ones do too.
    failure: Option<(usize, bool)>,
}

fn named<'a>(
    names: &BTreeMap<String, usize>,
    namings: impl Iterator<Item = &'a Naming>,
) -> BTreeMap<String, usize> {
    let mut names = names.clone();
    for (name, file) in namings.flatten().cloned() {
        match file {
            Some(file) => names.insert(name, file),
            None => names.remove(&name),
        };
    }
    names
}

impl State {
    fn names(&self) -> BTreeMap<String, usize> {
        named(&self.synced_names, self.unsynced.iter())
    }

    fn find(&self, name: &str) -> io::Result<usize> {
        self.names().get(name).copied().ok_or(io::ErrorKind::NotFound.into())
    }

    fn step(&mut self) -> io::Result<()> {
        self.steps += 1;
        match self.failure {
            Some((step, lasts)) if self.steps == step || lasts && self.steps > step => {
                Err(io::Error::other("the disk has failed"))
            }
            _ => Ok(()),
        }
    }
}

#[derive(Clone, Default)]
pub struct Simulated(Arc<Mutex<State>>);

impl Simulated {
    /// One that has the files of a real folder.
    pub fn copy_of(folder: &Path) -> Self {
        let mut state = State::default();
        for entry in std::fs::read_dir(folder).unwrap().map(Result::unwrap) {
            let bytes = std::fs::read(entry.path()).unwrap();
            state.synced_names.insert(entry.file_name().into_string().unwrap(), state.files.len());
            state.files.push(Contents { now: bytes.clone(), synced: bytes });
        }
        Self(Arc::new(Mutex::new(state)))
    }

    /// Has a later write, sync, rename or removal fail, counted from 1. If that `lasts`, it is a crash.
    pub fn failing(self, step: usize, lasts: bool) -> Self {
        self.0.lock().unwrap().failure = Some((step, lasts));
        self
    }

    /// The number of steps so far.
    pub fn steps(&self) -> usize {
        self.0.lock().unwrap().steps
    }

    pub fn has_failed(&self) -> bool {
        let state = self.0.lock().unwrap();
        state.failure.is_some_and(|(step, _)| state.steps >= step)
    }

    /// As the next process finds it: all is there, and still not synced.
    pub fn after_kill(&self) -> Self {
        Self(Arc::new(Mutex::new(State {
            steps: 0,
            failure: None,
            ..self.0.lock().unwrap().clone()
        })))
    }

    /// As it is after the power is cut: what was not synced is lost, cut short or has a hole.
    pub fn after_power_cut(&self, random: &mut StdRng) -> Self {
        let state = self.0.lock().unwrap();
        let synced_names =
            named(&state.synced_names, state.unsynced.iter().filter(|_| random.random_bool(0.5)));
        let torn = |Contents { now, synced }: &Contents| {
            let same = now.iter().zip(synced).take_while(|(a, b)| a == b).count();
            let mut bytes = match random.random_range(0..4) {
                0 => synced.clone(),
                1 => now.clone(),
                _ => now[..random.random_range(same..=now.len())].to_vec(),
            };
            if bytes.len() > same.max(synced.len()) && random.random_bool(0.3) {
                let start = random.random_range(synced.len()..bytes.len());
                bytes[start..]
                    .iter_mut()
                    .take(random.random_range(1..200))
                    .for_each(|byte| *byte = 0);
            }
            Contents { now: bytes.clone(), synced: bytes }
        };
        Self(Arc::new(Mutex::new(State {
            files: state.files.iter().map(torn).collect(),
            synced_names,
            ..State::default()
        })))
    }
}

impl Disk for Simulated {
    fn path(&self) -> &Path {
        Path::new("simulated")
    }

    fn names(&self) -> io::Result<Vec<String>> {
        Ok(self.0.lock().unwrap().names().into_keys().collect())
    }

    fn read(&self, name: &str) -> io::Result<(u64, Box<dyn Read>)> {
        let state = self.0.lock().unwrap();
        let bytes = state.files[state.find(name)?].now.clone();
        Ok((bytes.len() as u64, Box::new(io::Cursor::new(bytes))))
    }

    fn append(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        let mut state = self.0.lock().unwrap();
        if state.find(name).is_err() {
            state.step()?;
            let file = state.files.len();
            state.files.push(Contents::default());
            state.unsynced.push(vec![(name.into(), Some(file))]);
        }
        Ok(Box::new(Open(self.clone(), state.find(name)?)))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.0.lock().unwrap();
        let file = state.find(from)?;
        state
            .step()
            .map(|()| state.unsynced.push(vec![(from.into(), None), (to.into(), Some(file))]))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.0.lock().unwrap();
        state.find(name)?;
        state.step().map(|()| state.unsynced.push(vec![(name.into(), None)]))
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.0.lock().unwrap();
        state.step()?;
        (state.synced_names, state.unsynced) = (state.names(), Vec::new());
        Ok(())
    }
}

struct Open(Simulated, usize);

impl DiskFile for Open {
    /// The write that fails leaves half of its bytes.
    fn write(&self, bytes: &[u8]) -> io::Result<()> {
        let mut state = self.0.0.lock().unwrap();
        let outcome = state.step();
        let is_first_failure = state.failure.is_some_and(|(step, _)| step == state.steps);
        let written = if outcome.is_ok() {
            bytes.len()
        } else {
            usize::from(is_first_failure) * bytes.len() / 2
        };
        state.files[self.1].now.extend(&bytes[..written]);
        outcome
    }

    fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        let state = self.0.0.lock().unwrap();
        state.files[self.1].now.get(offset as usize..).unwrap_or_default().read_exact(bytes)
    }

    fn truncate(&self, bytes: u64) -> io::Result<()> {
        let mut state = self.0.0.lock().unwrap();
        state.step().map(|()| state.files[self.1].now.truncate(bytes as usize))
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.0.0.lock().unwrap();
        state.step().map(|()| state.files[self.1].synced = state.files[self.1].now.clone())
    }
}
