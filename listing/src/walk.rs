//! The files below a local folder.

use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use viewmill_change::{Code, Error, Result};

use crate::{Selection, natural_order};

const MAX_DEPTH: usize = 32;

/// The selected files, in order. A `root` that is missing, as when a disk is unmounted, is an error.
pub fn walk(root: &Path, selection: &Selection) -> Result<Vec<(PathBuf, Metadata)>> {
    let mut files = Vec::new();
    add(root, "", selection, &mut files)?;
    files.sort_by(|(one, _), (other, _)| {
        natural_order(one.as_os_str().as_bytes(), other.as_os_str().as_bytes())
    });
    Ok(files)
}

/// `relative` is the folder's path from the root, with a slash after it unless it is empty.
fn add(
    folder: &Path,
    relative: &str,
    selection: &Selection,
    files: &mut Vec<(PathBuf, Metadata)>,
) -> Result<()> {
    let failure = |path: &Path, error: std::io::Error| Error::from(error).at(path.display());
    let entries = match fs::read_dir(Path::new(".").join(folder)) {
        // It has just been removed.
        Err(error) if error.kind() == ErrorKind::NotFound && !relative.is_empty() => return Ok(()),
        found => found.map_err(|error| failure(folder, error))?,
    };
    for entry in entries {
        let name = entry.map_err(|error| failure(folder, error))?.file_name();
        let own = format!("{relative}{}", name.to_string_lossy());
        let is_selected = selection.selects(&own);
        if !is_selected && !selection.enters(&own) {
            continue;
        }
        let path = folder.join(name);
        let metadata = match fs::metadata(&path) {
            // It has just been removed, unless it is a broken link.
            Err(error)
                if error.kind() == ErrorKind::NotFound && !(is_selected && path.is_symlink()) =>
            {
                continue;
            }
            found => found.map_err(|error| failure(&path, error))?,
        };
        if metadata.is_dir() && !selection.enters(&own) || !metadata.is_dir() && !is_selected {
            continue;
        } else if metadata.is_file() {
            files.push((path, metadata));
        } else if metadata.is_dir() && relative.matches('/').count() < MAX_DEPTH {
            add(&path, &format!("{own}/"), selection, files)?;
        } else {
            let message = format!("not a regular file, nor a folder within {MAX_DEPTH} levels");
            return Err(Code::Io.error(message).at(path.display()));
        }
    }
    Ok(())
}
