//! `COPY`'s `ENCODING`, by PostgreSQL's names and as strictly as PostgreSQL has it.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, mem};
use viewmill_change::{Code, Error, OptionList, Result};

/// PostgreSQL's names that are not the library's. `WIN1250` and its like are, once spelt out.
const NAMES: [(&str, &str); 13] = [
    ("unicode", "utf-8"),
    ("utf8", "utf-8"),
    ("latin2", "iso-8859-2"),
    ("latin3", "iso-8859-3"),
    ("latin4", "iso-8859-4"),
    ("latin9", "iso-8859-15"),
    ("koi8r", "koi8-r"),
    ("koi8u", "koi8-u"),
    ("win866", "ibm866"),
    ("sjis", "shift_jis"),
    ("shiftjis", "shift_jis"),
    ("eucjp", "euc-jp"),
    ("gbk", "gbk"),
];

#[derive(Clone, Copy)]
pub(super) enum CopyEncoding {
    /// The library would take this name for Windows-1252.
    Latin1,
    Other(&'static Encoding),
}

impl CopyEncoding {
    pub const UTF8: Self = Self::Other(UTF_8);

    pub fn named(given: &str) -> Result<Self> {
        let name = given.to_lowercase().replace(['-', '_'], "");
        if name == "latin1" || name == "iso88591" {
            return Ok(Self::Latin1);
        }
        let page = name.strip_prefix("windows").or(name.strip_prefix("win"));
        let label = match NAMES.iter().find(|(own, _)| *own == name) {
            Some((_, label)) => Some(label.to_string()),
            None => page.map(|page| format!("windows-{page}")),
        };
        let found = label.and_then(|label| Encoding::for_label(label.as_bytes()));
        let wanted = "UTF8, LATIN1 to LATIN4, LATIN9, WIN866, WIN874, WIN1250 to WIN1258, KOI8R, \
                      KOI8U, SJIS, EUC_JP or GBK";
        found.map(Self::Other).ok_or_else(|| OptionList::invalid("encoding", given, wanted))
    }

    /// Windows leaves some bytes undefined, which the library reads as control characters.
    fn is_undefined(self, letter: char) -> bool {
        ('\u{80}'..='\u{9f}').contains(&letter)
            && matches!(self, Self::Other(own) if own.name().starts_with("windows"))
    }

    pub fn decode(self, bytes: &[u8]) -> Result<Cow<'_, str>> {
        let (text, has_invalid) = match self {
            Self::Latin1 => (mem::decode_latin1(bytes), false),
            Self::Other(encoding) if encoding == UTF_8 => encoding.decode_with_bom_removal(bytes),
            Self::Other(encoding) => encoding.decode_without_bom_handling(bytes),
        };
        let is_single_byte = matches!(self, Self::Other(own) if own.is_single_byte());
        let invalid = |letter: char| has_invalid && letter == char::REPLACEMENT_CHARACTER;
        let fault = match is_single_byte {
            true => text.find(|letter| invalid(letter) || self.is_undefined(letter)),
            false => has_invalid.then(|| text.find(invalid)).flatten(),
        };
        let (code, at) = match (fault, text.find('\0')) {
            (None, None) => return Ok(text),
            (Some(at), _) if is_single_byte => (Code::Untranslatable, at),
            (Some(at), _) | (_, Some(at)) => (Code::BadEncoding, at),
        };
        let line = 1 + text[..at].matches('\n').count();
        let error = code.error(format!("line {line}: the text is not in the encoding of the COPY"));
        Err(error.with_hint("give its ENCODING, such as 'WIN1252'"))
    }

    /// None if the text stays as it is.
    pub fn encode(self, utf8: &[u8]) -> Result<Option<Vec<u8>>> {
        if matches!(self, Self::Other(own) if own == UTF_8) || utf8.is_ascii() {
            return Ok(None);
        }
        let text = str::from_utf8(utf8).map_err(|_| lacking())?;
        match self {
            Self::Latin1 if mem::is_str_latin1(text) => {
                Ok(Some(mem::encode_latin1_lossy(text).into()))
            }
            Self::Other(encoding) if let (bytes, _, false) = encoding.encode(text) => {
                Ok(Some(bytes.into()))
            }
            _ => Err(lacking()),
        }
    }
}

fn lacking() -> Error {
    Code::Untranslatable.error("a value has a character that the encoding of the COPY lacks")
}
