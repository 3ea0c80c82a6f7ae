//! The runs of one table, file or operator on their way into a checkpoint, and back out of one.
//! Gathering them takes no time to speak of. All the work is done by the checkpoint's thread.

use serde::{Deserialize, Serialize};
use viewmill_change::{Error, Result};
use viewmill_spill::Memory;

use crate::chain::Links;
use crate::partitions::Part;
use crate::run::Run;
use crate::run_files::{Extent, RunFiles};

/// A run, or in the stored format its [`Extent`], with what its owner needs to take it back.
#[derive(Clone, Serialize, Deserialize)]
pub struct Shelved<R> {
    pub run: R,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) part: Part,
    /// Its rows that have died, each as the number of living rows since the last.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) dead: Vec<u32>,
    /// It was on disk, so a restart leaves it there until it is wanted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_cold: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Shelved<Run> {
    pub(crate) fn new(run: Run, part: Part) -> Self {
        Self { is_cold: !run.is_hot(), run, part, dead: Vec::new() }
    }

    pub(crate) fn at(&self, extent: Extent) -> Shelved<Extent> {
        Shelved { run: extent, part: self.part, dead: self.dead.clone(), is_cold: self.is_cold }
    }

    /// Reads its rows, unless it is cold.
    pub(crate) fn warm(&self, memory: &Memory) -> Result<()> {
        Error::catch(|| {
            if !self.is_cold {
                self.run.block(memory);
            }
            Ok(())
        })
    }
}

impl Shelved<Extent> {
    pub fn find(self, files: &mut RunFiles) -> Result<Shelved<Run>> {
        let Self { run, part, dead, is_cold } = self;
        Ok(Shelved { run: files.find(run)?, part, dead, is_cold })
    }
}

type Listing = Box<dyn FnOnce() -> Vec<Shelved<Run>> + Send>;

#[derive(Default)]
pub struct Shelf {
    /// Gives the runs that their owner reads in place.
    pub(crate) listing: Option<Listing>,
    pub(crate) chains: Vec<(Part, Links)>,
    pub(crate) runs: Vec<Shelved<Run>>,
}

impl Shelf {
    pub fn of_runs(runs: &[Run]) -> Self {
        let runs = runs.iter().map(|run| Shelved::new(run.clone(), 0)).collect();
        Self { runs, ..Self::default() }
    }

    pub fn of_chain(links: Links) -> Self {
        Self { chains: vec![(0, links)], ..Self::default() }
    }

    /// Makes its chains shorter where that is due. One that cannot be read stays as it is.
    pub fn shorten(&mut self, memory: &Memory, watch: &dyn Fn() -> Result<()>) -> Result<()> {
        for (_, links) in &mut self.chains {
            let _ = Error::catch(|| links.shorten(memory, watch));
            watch()?;
        }
        Ok(())
    }

    /// Fills in its `runs`.
    pub(crate) fn list(&mut self) {
        self.runs.extend(self.listing.take().into_iter().flat_map(|listing| listing()));
        for (part, links) in &self.chains {
            self.runs.extend(links.runs.iter().map(|run| Shelved::new(run.clone(), *part)));
        }
    }

    /// Lets go of the rows that only a checkpoint needed, once that is finished.
    pub fn unload(mut self) {
        self.chains.iter_mut().for_each(|(_, links)| links.unload());
    }
}
