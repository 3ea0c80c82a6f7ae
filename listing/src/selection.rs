//! Which of the names below a folder are meant. Writers keep their markers and unfinished files
//! under hidden names, so those are left out at any depth, unless the pattern spells what hides them.

use glob::Pattern;
use viewmill_change::{Code, Result};

const HIDDEN_ENDINGS: [&str; 8] =
    [".tmp", ".part", ".partial", ".crdownload", ".inprogress", "._COPYING_", "~", "$folder$"];

#[derive(Clone)]
enum Segment {
    /// Any number of folders.
    Folders,
    Name(Pattern),
}

/// A path is selected if it matches one of these patterns.
pub struct Selection(Vec<Vec<Segment>>);

impl Selection {
    /// Every file.
    pub fn all() -> Self {
        Self(vec![everything().into()])
    }

    /// A source's glob. A folder that it matches stands for the files below it.
    pub fn glob(pattern: &str) -> Result<Self> {
        let mut segments = Vec::new();
        for part in pattern.split('/').filter(|part| !part.is_empty()) {
            segments.push(match (part, Pattern::new(part)) {
                ("**", _) => Segment::Folders,
                (_, Ok(name)) => Segment::Name(name),
                (_, Err(why)) => {
                    let message = format!("{pattern} is not a valid glob: {}", why.msg);
                    return Err(Code::BadOption.error(message));
                }
            });
        }
        let below = [&segments[..], &everything()].concat();
        Ok(Self(vec![segments, below]))
    }

    /// An external table's `start*end`, whose star matches slashes too.
    pub fn star(start: &str, end: &str) -> Self {
        let start = Pattern::escape(start);
        let mut parts = end.split('/').map(Pattern::escape);
        let first = parts.next().unwrap_or_default();
        let rest = Vec::from_iter(parts.map(name));
        let within_one = vec![name(format!("{start}*{first}"))];
        let across = vec![name(format!("{start}*")), Segment::Folders, name(format!("*{first}"))];
        Self(vec![[within_one, rest.clone()].concat(), [across, rest].concat()])
    }

    /// Whether the file at this path from the folder is meant.
    pub fn selects(&self, file: &str) -> bool {
        self.0.iter().any(|segments| matches(segments, Some(file), true))
    }

    /// Whether a file below the folder at this path could be meant.
    pub(crate) fn enters(&self, folder: &str) -> bool {
        self.0.iter().any(|segments| matches(segments, Some(folder), false))
    }
}

fn name(escaped: String) -> Segment {
    Segment::Name(Pattern::new(&escaped).expect("all but one star is escaped"))
}

fn everything() -> [Segment; 2] {
    [Segment::Folders, name("*".into())]
}

/// `path` is what is left of a file's or a folder's. For a folder, segments must be left over.
fn matches(segments: &[Segment], path: Option<&str>, is_file: bool) -> bool {
    let Some(whole) = path else { return segments.is_empty() == is_file };
    let (part, below) =
        whole.split_once('/').map_or((whole, None), |(part, rest)| (part, Some(rest)));
    let is_folder = below.is_some() || !is_file;
    match segments.split_first() {
        None => false,
        Some((Segment::Folders, rest)) => {
            matches(rest, path, is_file)
                || is_folder && !is_hidden(part, true, "") && matches(segments, below, is_file)
        }
        Some((Segment::Name(pattern), rest)) => {
            pattern.matches(part)
                && !is_hidden(part, is_folder, pattern.as_str())
                && matches(rest, below, is_file)
        }
    }
}

/// A partition's folder is named `column=value`, and either of those may be anything.
fn is_hidden(name: &str, is_folder: bool, pattern: &str) -> bool {
    let is_partition = name.contains('=');
    let starts_hidden = name.starts_with('.') || name.starts_with('_') && !is_partition;
    let ends_hidden = |ending: &&str| name.ends_with(ending) && !pattern.ends_with(ending);
    starts_hidden && !pattern.starts_with(['.', '_'])
        || !(is_folder && is_partition) && HIDDEN_ENDINGS.iter().any(ends_hidden)
}
