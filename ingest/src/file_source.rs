//! A table's files, each read once, in name order and in bounded batches.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::Seek;
use std::path::{Path, PathBuf};

use viewmill_change::{ChangeBatch, Code, Column, Envelope, Error, OptionList, Result};
use viewmill_format::{
    DIFF_FIELD, Decoded, Decoder, EPOCH_FIELD, Format, Inference, OP_FIELD, Reading, TextOptions,
};

use crate::listing::{Stamp, io_error, list};

/// What `CREATE TABLE` says of the rows.
pub struct Shape<'a> {
    /// None are inferred.
    pub columns: Vec<Column>,
    pub primary_key: &'a [String],
    pub envelope: Envelope,
}

/// Hears how a source is getting on.
pub trait Progress {
    /// More bytes were found, or more have been read.
    fn advance(&self, found_bytes: u64, read_bytes: u64);
    fn skipped(&self, cause: Error);
    fn warn(&self, warning: String);
}

pub struct FileSource {
    base: PathBuf,
    path: String,
    /// The format was not given, so each file's extension must name it.
    by_extension: bool,
    reading: Reading,
    skips_bad: bool,
    /// The files that have been read or wait to be, by their full paths.
    known: HashMap<PathBuf, Stamp>,
    waiting: VecDeque<(PathBuf, u64)>,
    open: Option<OpenFile>,
    /// Why the source stops, once the records before the cause have been taken.
    failure: Option<Error>,
}

struct OpenFile {
    decoder: Decoder,
    /// Shares its position with the decoder's.
    handle: File,
    read_bytes: u64,
    total_bytes: u64,
}

impl FileSource {
    /// Takes its options, and finds the files, whose `path` is relative to `base`.
    pub fn new(
        mut options: OptionList,
        base: &Path,
        shape: Shape,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let path = options.required("path")?;
        let (format, text) = (Format::take(&mut options)?, TextOptions::take(&mut options)?);
        let skips_bad =
            options.choice("on_error", &[("stop", false), ("skip", true)])?.unwrap_or(false);
        let op_column = options.text("op_column");
        options.finish()?;
        if op_column.is_some() && shape.envelope != Envelope::Upsert {
            return Err(Code::BadOption.error("option \"op_column\" needs the upsert envelope"));
        }
        let files = list(base, &path)?;
        if files.is_empty() && (shape.columns.is_empty() || !base.join(&path).is_dir()) {
            return Err(
                Code::Io.error(format!("{}: no file was found", base.join(&path).display()))
            );
        }
        let example = files.first().map_or(Path::new(&path), |(file, _)| file);
        let (by_extension, format) =
            (format.is_none(), format.or(Format::of(example)).ok_or_else(|| no_format(example))?);
        text.check(format)?;

        let (inferred, mut columns) = (shape.columns.is_empty(), shape.columns);
        if inferred {
            columns = infer(&files, format, &text, progress)?;
            if let Some(last) = columns
                .last_mut()
                .filter(|_| shape.envelope == Envelope::Diff && !text.has_header())
            {
                last.name = DIFF_FIELD.into();
            }
        }
        let op_column = op_column.map(|name| name.to_lowercase());
        let own = match shape.envelope {
            Envelope::Append => None,
            Envelope::Diff => Some(DIFF_FIELD),
            Envelope::Upsert => Some(op_column.as_deref().unwrap_or(OP_FIELD)).filter(|_| inferred),
        };
        columns
            .retain(|column| !(inferred && own == Some(DIFF_FIELD) && column.name == EPOCH_FIELD));
        let envelope_place =
            columns.iter().position(|column| Some(&*column.name) == own).unwrap_or(columns.len());
        columns.retain(|column| Some(&*column.name) != own);
        if columns.is_empty() {
            return Err(Code::BadData
                .error("no columns were found")
                .at(example.display())
                .with_hint("declare them"));
        }
        let key = Column::make_key(&mut columns, shape.primary_key)?;
        let reading = Reading {
            format,
            text,
            envelope: shape.envelope,
            op_column,
            columns,
            envelope_place,
            key,
            inferred,
        };
        let (known, waiting) = (HashMap::new(), VecDeque::new());
        Ok(Self {
            base: base.into(),
            path,
            by_extension,
            reading,
            skips_bad,
            known,
            waiting,
            open: None,
            failure: None,
        })
    }

    pub fn columns(&self) -> &[Column] {
        &self.reading.columns
    }

    /// Adds a column that the files to come must have.
    pub fn add_column(&mut self, column: Column) {
        self.reading.envelope_place +=
            usize::from(self.reading.envelope_place == self.reading.columns.len());
        self.reading.columns.push(column);
    }

    /// Follows another `path`. The files of the old one still count.
    pub fn set_options(
        &mut self,
        mut options: OptionList,
        base: &Path,
        progress: &dyn Progress,
    ) -> Result<()> {
        let path = options.required("path")?;
        options.finish()?;
        if list(base, &path)?.is_empty() {
            return Err(
                Code::Io.error(format!("{}: no file was found", base.join(&path).display()))
            );
        }
        self.look(progress)?;
        (self.base, self.path) = (base.into(), path);
        Ok(())
    }

    /// Looks for new files, and says whether there is anything to read.
    pub fn look(&mut self, progress: &dyn Progress) -> Result<bool> {
        for (file, stamp) in list(&self.base, &self.path)? {
            if self.by_extension && Format::of(&file) != Some(self.reading.format) {
                let error = Code::BadData
                    .error(format!("not a {} file, as the others are", self.reading.format.name()));
                return Err(error
                    .at(file.display())
                    .with_hint("choose the files with a glob, or set format"));
            }
            match self
                .known
                .insert(file.canonicalize().map_err(|error| io_error(&file, error))?, stamp)
            {
                None => {
                    progress.advance(stamp.bytes, 0);
                    self.waiting.push_back((file, stamp.bytes));
                }
                Some(before) if before == stamp => {}
                Some(_) => {
                    let error = Code::WrongState.error("the file has changed since it was read");
                    return Err(error
                        .at(file.display())
                        .with_hint("put further changes in a new file"));
                }
            }
        }
        Ok(!self.waiting.is_empty())
    }

    /// The next records, or None at the end of the files that were found. A column that is not
    /// `used` is not decoded.
    pub fn read(&mut self, used: &[bool], progress: &dyn Progress) -> Result<Option<ChangeBatch>> {
        loop {
            self.failure.clone().map_or(Ok(()), Err)?;
            let Some(open) = &mut self.open else {
                let Some((path, total_bytes)) = self.waiting.pop_front() else {
                    return Ok(None);
                };
                let handle = File::open(&path).map_err(|error| io_error(&path, error))?;
                let decoder = Decoder::open(
                    handle.try_clone()?,
                    path.display().to_string(),
                    &self.reading,
                    used,
                )?;
                self.open = Some(OpenFile { decoder, handle, read_bytes: 0, total_bytes });
                continue;
            };
            let decoded = open.decoder.read()?;
            let position =
                if decoded.is_some() { open.handle.stream_position()? } else { u64::MAX };
            let position = position.clamp(open.read_bytes, open.total_bytes);
            progress.advance(0, position - std::mem::replace(&mut open.read_bytes, position));
            let Some(Decoded { mut changes, rejected }) = decoded else {
                self.open = None;
                continue;
            };
            if self.skips_bad {
                rejected.into_iter().for_each(|(_, cause)| progress.skipped(cause));
            } else if let Some((good, cause)) = rejected.into_iter().next() {
                (changes, self.failure) = (changes.slice(0, good), Some(cause));
            }
            return Ok(Some(changes));
        }
    }
}

fn no_format(example: &Path) -> Error {
    let error =
        Code::BadOption.error("the format cannot be told from the name").at(example.display());
    error.with_hint(
        "set format to 'csv', 'json', 'parquet' or 'arrow'; compressed text is not supported",
    )
}

fn infer(
    files: &[(PathBuf, Stamp)],
    format: Format,
    text: &TextOptions,
    progress: &dyn Progress,
) -> Result<Vec<Column>> {
    let mut inference = Inference::default();
    for (path, _) in files {
        if inference.wants_more() {
            let file = File::open(path).map_err(|error| io_error(path, error))?;
            inference.sample(file, &path.display().to_string(), format, text)?;
        }
    }
    inference.warnings.drain(..).for_each(|warning| progress.warn(warning));
    Ok(inference.columns())
}
