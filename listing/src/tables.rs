//! The folder of a Delta or Iceberg table keeps the files that its log has removed, so its files
//! must not be read as if they were all its rows.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Display;
use std::path::Path;

use viewmill_change::{Code, Error, Result};

const DELTA: &str = "DELTA_LAKE";
const ICEBERG: &str = "ICEBERG";

fn refusal(folder: impl Display, format: &str) -> Error {
    let message =
        format!("it is a table of the format {format}, whose folder also holds deleted rows");
    let hint = format!("read that folder with CREATE EXTERNAL TABLE and format = '{format}'");
    Code::BadData.error(message).at(folder).with_hint(hint)
}

pub fn is_iceberg_metadata(name: &str) -> bool {
    name.trim_end_matches(".gz").ends_with(".metadata.json")
}

/// Fails if one of the `files`, which are below `root`, is in such a table. That may also lie above
/// the root, if only the folders of partitions and of data lead down from it.
pub fn refuse_local_tables<'a>(root: &Path, files: impl Iterator<Item = &'a Path>) -> Result<()> {
    let whole = |path: &Path| std::path::absolute(Path::new(".").join(path));
    let root = whole(root)?;
    let mut seen = HashSet::new();
    for parent in HashSet::<&Path>::from_iter(files.filter_map(Path::parent)) {
        for folder in whole(parent)?.ancestors() {
            if !seen.insert(folder.to_owned()) {
                break;
            }
            let mut metadata =
                std::fs::read_dir(folder.join("metadata")).into_iter().flatten().flatten();
            if folder.join("_delta_log").is_dir() {
                return Err(refusal(folder.display(), DELTA));
            } else if metadata
                .any(|entry| is_iceberg_metadata(&entry.file_name().to_string_lossy()))
            {
                return Err(refusal(folder.display(), ICEBERG));
            }
            let name = folder.file_name().unwrap_or_default().to_string_lossy();
            if root.starts_with(folder) && name != "data" && !name.contains('=') {
                break;
            }
        }
    }
    Ok(())
}

/// The same for a bucket, from `all` the paths that were listed below `root`, and the `selected` ones.
pub fn refuse_listed_tables<'a>(
    root: &str,
    all: impl Iterator<Item = &'a str>,
    selected: impl Iterator<Item = &'a str>,
) -> Result<()> {
    let mut tables = BTreeMap::new();
    for (folder, name) in all.filter_map(|path| path.rsplit_once('/')) {
        let (above, own) = folder.split_at(folder.rfind('/').map_or(0, |slash| slash + 1));
        if own == "_delta_log" {
            tables.insert(above, DELTA);
        } else if own == "metadata" && is_iceberg_metadata(name) {
            tables.insert(above, ICEBERG);
        }
    }
    for path in selected {
        if let Some((folder, format)) = tables.iter().find(|(folder, _)| path.starts_with(**folder))
        {
            return Err(refusal(format_args!("{}/{folder}", root.trim_end_matches('/')), format));
        }
    }
    Ok(())
}
