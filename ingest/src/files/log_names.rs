//! The names that a log is given when it is rotated, such as `app.log.2.gz` and `app-20250301.log`.

use std::cmp::Reverse;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::bytes::Regex;
use viewmill_format::Packing;

/// It has what comes before the mark, the mark as a date or as a number, and the extension after it.
static ROTATED: LazyLock<Regex> = LazyLock::new(|| {
    let date = r"[-._]((?:19|20)\d\d-?\d\d-?\d\d(?:[-_.T:]?\d+)*|1\d{9})";
    Regex::new(&format!(r"(?s-u)^(.+?)(?:{date}|\.(\d{{1,3}}))(\.[A-Za-z]\w*)?$"))
        .expect("it is a valid expression")
});

/// The oldest is the least.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Age {
    /// The file moves up a number at each rotation, so its name is used again.
    Number(Reverse<u64>),
    /// The numbers of its date and time.
    Date(Vec<u64>),
    Live,
}

#[derive(Clone)]
pub(super) struct LogName {
    /// The path that the file had while it was being written.
    pub live: PathBuf,
    pub age: Age,
    /// As in no export's name, the mark comes after the extension, or is a number before `.jsonl`.
    pub is_certain: bool,
}

impl LogName {
    /// For a file that has not been rotated, though it may have been compressed.
    pub fn unrotated(path: &Path) -> Self {
        let live = if Packing::of(path).is_some() { path.with_extension("") } else { path.into() };
        Self { live, age: Age::Live, is_certain: true }
    }

    /// The live file, if this one has been rotated into a folder below that one's.
    pub fn above(&self) -> Option<PathBuf> {
        Some(self.live.parent()?.parent()?.join(self.live.file_name()?))
    }

    pub fn of(path: &Path) -> Self {
        let own = Self::unrotated(path);
        let name = own.live.file_name().unwrap_or_default();
        let Some(parts) = ROTATED.captures(name.as_bytes()) else { return own };
        let part = |at: usize| parts.get(at).map_or(&b""[..], |part| part.as_bytes());
        let numbers = |at: usize| {
            let digits = part(at).split(|byte| !byte.is_ascii_digit());
            Vec::from_iter(digits.filter_map(|digits| str::from_utf8(digits).ok()?.parse().ok()))
        };
        Self {
            live: path.with_file_name(OsStr::from_bytes(&[part(1), part(4)].concat())),
            age: numbers(3)
                .first()
                .map_or_else(|| Age::Date(numbers(2)), |n| Age::Number(Reverse(*n))),
            is_certain: part(4).is_empty() && part(1).contains(&b'.')
                || !part(3).is_empty() && matches!(part(4), b".jsonl" | b".ndjson"),
        }
    }
}

fn has_ending(path: &Path, endings: &[&str]) -> bool {
    path.extension().is_some_and(|own| endings.iter().any(|it| own.eq_ignore_ascii_case(it)))
}

/// The rotated forms of the file at `path` that cannot be followed, as they are in a folder below
/// its own or have another compression.
pub(super) fn forms_out_of_sight(path: &Path) -> Vec<PathBuf> {
    let entries =
        |folder: &Path| folder.read_dir().into_iter().flatten().flatten().map(|it| it.path());
    let is_rotated =
        |name: &LogName| name.age != Age::Live && name.live.file_name() == path.file_name();
    let is_certain = |name: LogName| name.is_certain && is_rotated(&name);
    let mut forms = Vec::new();
    for other in path.parent().into_iter().flat_map(entries) {
        forms.extend(entries(&other).filter(|below| is_certain(LogName::of(below))));
        if has_ending(&other, &["xz", "bz2", "lz4"])
            && is_rotated(&LogName::of(&other.with_extension("")))
        {
            forms.push(other);
        }
    }
    forms
}

/// Whether the file at `path` holds nothing, though it may be compressed.
pub(super) fn is_empty(path: &Path) -> bool {
    const EMPTY_BYTES: [(&str, u64); 5] =
        [("gz", 20), ("zst", 13), ("xz", 32), ("bz2", 14), ("lz4", 15)];
    let packed = EMPTY_BYTES.iter().find(|(ending, _)| has_ending(path, &[ending]));
    path.metadata().is_ok_and(|metadata| metadata.len() <= packed.map_or(0, |(_, bytes)| *bytes))
}

/// Whether the file at `path` is a log rather than an export, by its name or those around it.
pub(super) fn is_log(path: &Path) -> bool {
    has_ending(path, &["log"]) || !forms_out_of_sight(path).is_empty()
}
