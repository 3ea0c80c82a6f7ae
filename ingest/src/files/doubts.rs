//! What a source cannot tell by itself about a file that may be a log. It stops and asks, or
//! says what it has taken the file for.

use std::path::{Path, PathBuf};

use viewmill_change::{Code, Error};

pub(super) enum Doubt {
    /// What was read of the log at this full path is nowhere to be found.
    LostLog(PathBuf),
    /// A file is named as a rotated form of this one, but as an archived export often is too.
    LogOrExport(PathBuf),
}

impl Doubt {
    /// The error, for the file at `path`.
    pub fn error(&self, path: &Path) -> Error {
        let (message, hint) = match self {
            Self::LostLog(_) => (
                "what was read of the log is no longer in it, nor in a rotated file beside it"
                    .into(),
                "RESUME keeps its rows and reads it as a new log, and RESUME SNAPSHOT reads the table \
                 afresh; to be followed, a log is rotated within its folder, as to app.log.1 or \
                 app.log.1.gz; if it is an export that replaces its rows, set on_rewrite = 'replace'",
            ),
            Self::LogOrExport(live) => (
                format!(
                    "it may be a rotated {}, whose rows stay, or an old export, whose rows are replaced",
                    live.file_name().unwrap_or_default().display()
                ),
                "RESUME takes all such files for rotated logs; for exports, set on_rewrite = 'replace' \
                 or keep the old ones in another folder, and RESUME SNAPSHOT",
            ),
        };
        Code::WrongState.error(message).at(path.display()).with_hint(hint)
    }
}

pub(super) fn taken_for_export(path: &Path) -> String {
    format!(
        "{}: it starts with another record and shows no sign of being a log, so its rows are replaced; \
         if it is a log that is rotated out of its folder, set on_rewrite = 'keep', and otherwise 'replace'",
        path.display()
    )
}

pub(super) fn taken_for_copy(path: &Path) -> String {
    format!(
        "{}: the live file starts with all of it, so it is taken for a copy and counts once; if the new \
         log only repeats it, its lines are added at the next rotation",
        path.display()
    )
}
