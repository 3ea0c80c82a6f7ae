//! A folder of whole files. Each holds whole epochs, is named after its last one, and is written
//! under a hidden name and then renamed, so that a reader never sees a part of one.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use viewmill_change::{Code, Epoch, Error, OptionList, Result};
use viewmill_format::{Encoder, Format};

/// How long a file takes in further epochs, so that small ones do not each make a file.
const FILE_SPAN: Duration = Duration::from_millis(250);
/// Also shows that a sink has the folder.
const UNFINISHED: &str = ".unfinished";

pub(crate) struct Folder {
    path: PathBuf,
    format: Format,
    escape_formulas: bool,
    schema: SchemaRef,
    open: Option<(Encoder, Instant)>,
    last_epoch: Epoch,
    has_files: bool,
    claimed: bool,
}

impl Folder {
    pub fn new(options: &mut OptionList, base: &Path, schema: &SchemaRef) -> Result<Self> {
        let (path, format) =
            (base.join(options.required("path")?), Format::take(options)?.unwrap_or(Format::Json));
        let escape_formulas =
            format == Format::Csv && options.flag("escape_formulas")?.unwrap_or(false);
        Ok(Self {
            path,
            format,
            escape_formulas,
            schema: schema.clone(),
            open: None,
            last_epoch: 0,
            has_files: false,
            claimed: false,
        })
    }

    fn blame(&self, error: impl Into<Error>) -> Error {
        error.into().at(self.path.display())
    }

    /// Makes the folder, and fails if it has files: mixed with ours, their changes would count twice.
    pub fn claim(&mut self) -> Result<()> {
        fs::create_dir_all(&self.path).map_err(|error| self.blame(error))?;
        let ours = |name: &str| {
            name == UNFINISHED
                || name
                    .split('.')
                    .next()
                    .is_some_and(|stem| stem.len() == 20 && stem.parse::<u64>().is_ok())
        };
        for entry in fs::read_dir(&self.path).map_err(|error| self.blame(error))? {
            if ours(&entry.map_err(|error| self.blame(error))?.file_name().to_string_lossy()) {
                let error = Code::WrongState.error("the folder holds another sink's files");
                return Err(self
                    .blame(error)
                    .with_hint("remove the folder, or choose another path"));
            }
        }
        self.claimed = true;
        self.start_file().map(drop)
    }

    fn start_file(&self) -> Result<File> {
        File::create(self.path.join(UNFINISHED)).map_err(|error| self.blame(error))
    }

    /// When the open file is due.
    pub fn deadline(&self) -> Option<Instant> {
        self.open.as_ref().map(|(_, deadline)| *deadline)
    }

    fn encoder(&mut self) -> Result<&mut Encoder> {
        if self.open.is_none() {
            let encoder =
                Encoder::new(self.start_file()?, self.format, &self.schema, self.escape_formulas);
            self.open =
                Some((encoder.map_err(|error| self.blame(error))?, Instant::now() + FILE_SPAN));
        }
        Ok(&mut self.open.as_mut().expect("it was just opened").0)
    }

    pub fn write(&mut self, epoch: Epoch, records: &[RecordBatch]) -> Result<()> {
        self.last_epoch = epoch;
        for batch in records {
            let outcome = self.encoder()?.write(batch);
            outcome.map_err(|error| self.blame(error))?;
        }
        if self.deadline().is_some_and(|deadline| deadline <= Instant::now()) {
            self.publish()
        } else {
            Ok(())
        }
    }

    pub fn publish(&mut self) -> Result<()> {
        if let Some((encoder, _)) = self.open.take() {
            encoder.finish().map_err(|error| self.blame(error))?;
            let name = format!("{:020}.{}", self.last_epoch, self.format.name());
            fs::rename(self.path.join(UNFINISHED), self.path.join(name))
                .map_err(|error| self.blame(error))?;
            self.has_files = true;
        }
        Ok(())
    }

    /// A relation that never had a row still gets a file, which gives its columns.
    pub fn close(mut self) -> Result<()> {
        if !self.has_files {
            self.encoder()?;
        }
        self.publish()
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if self.claimed {
            let _ = fs::remove_file(self.path.join(UNFINISHED));
        }
    }
}
