//! A value as JSON text.

use super::{Json, Kind};
use crate::text::json_string;
use crate::{Code, Result};

/// A few bytes can stand for a long number or a deep indent, so a value's text has a limit too.
const MAX_TEXT_BYTES: usize = 1 << 30;

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// With no spaces, as in a line of a sink.
    Compact,
    /// With a space after each comma and colon, as PostgreSQL writes it.
    Spaced,
    /// A line for each member, indented by so many spaces for each level.
    Indented(usize),
}

impl Json<'_> {
    /// Appends its text.
    pub fn write(self, style: Style, out: &mut String) -> Result<()> {
        self.write_at(0, style, out)
    }

    pub fn text(self, style: Style) -> Result<String> {
        let mut text = String::new();
        self.write(style, &mut text).map(|()| text)
    }

    fn write_at(self, level: usize, style: Style, out: &mut String) -> Result<()> {
        if out.len() > MAX_TEXT_BYTES {
            return Err(Code::Limit.error("the text of some JSON would have over 1 GiB"));
        }
        let new_line = |level: usize, out: &mut String| {
            if let Style::Indented(width) = style {
                out.push('\n');
                out.extend(std::iter::repeat_n(' ', level * width));
            }
        };
        let begin_member = |index: usize, out: &mut String| {
            if index > 0 {
                out.push_str(if style == Style::Spaced { ", " } else { "," });
            }
            new_line(level + 1, out);
        };
        match self.kind() {
            Kind::Null => out.push_str("null"),
            Kind::Boolean => {
                out.push_str(if self.as_boolean() == Some(true) { "true" } else { "false" })
            }
            Kind::String => json_string(self.as_text().expect("it is a string"), out),
            Kind::Number => self.as_number().expect("it is a number").write(out),
            Kind::Array => {
                out.push('[');
                for (index, element) in self.elements().enumerate() {
                    begin_member(index, out);
                    element.write_at(level + 1, style, out)?;
                }
                new_line(level, out);
                out.push(']');
            }
            Kind::Object => {
                out.push('{');
                for (index, (key, value)) in self.pairs().enumerate() {
                    begin_member(index, out);
                    json_string(key, out);
                    out.push_str(if style == Style::Compact { ":" } else { ": " });
                    value.write_at(level + 1, style, out)?;
                }
                new_line(level, out);
                out.push('}');
            }
        }
        Ok(())
    }
}
