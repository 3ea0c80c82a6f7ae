//! What a new file source finds out from its files before it reads them: their format and columns.

use std::fs::File;
use std::path::{Path, PathBuf};

use viewmill_change::{Code, Column, Result};
use viewmill_format::{Format, Inference, TextOptions};

use super::listing::{format_of, io_error, list};
use crate::Progress;

/// The files at `path`. There must be some, unless it `can_wait` for them in a place where they may come.
pub(super) fn find(
    base: &Path,
    path: &str,
    format: Option<Format>,
    can_wait: bool,
    may_grow: bool,
) -> Result<Vec<PathBuf>> {
    let whole = base.join(path);
    match list(base, path, format)? {
        Some(files) if !files.is_empty() || can_wait && (whole.is_dir() || may_grow) => {
            Ok(files.into_iter().map(|(file, _)| file).collect())
        }
        _ => Err(Code::Io.error("no file was found").at(whole.display())),
    }
}

pub(super) fn format_by_name(example: &Path) -> Result<Format> {
    format_of(example).ok_or_else(|| {
        let error = Code::BadOption.error("the format cannot be told from the name");
        error
            .at(example.display())
            .with_hint("set format to 'csv', 'json', 'parquet', 'arrow' or 'avro'")
    })
}

/// The fault of a later file is left for the reading, which takes the files before it first.
pub(super) fn columns(
    files: &[PathBuf],
    format: Format,
    text: &TextOptions,
    progress: &dyn Progress,
) -> Result<Vec<Column>> {
    let mut inference = Inference::default();
    for path in files {
        let is_needed = inference.wants_records();
        let file = File::open(path).map_err(|error| io_error(path, error));
        let name = path.display().to_string();
        match file.and_then(|file| inference.sample(&file.into(), &name, format, text)) {
            Err(error) if is_needed => return Err(error),
            _ => {}
        }
    }
    inference.warnings.drain(..).for_each(|warning| progress.warn(warning));
    let columns = inference.columns()?;
    if columns.is_empty() {
        let error = Code::BadData.error("no columns were found").at(files[0].display());
        return Err(error.with_hint("declare them"));
    }
    Ok(columns)
}
