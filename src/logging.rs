//! The log, on standard error. Each event is one write, and a write that fails is let go, since
//! whoever started the process may have stopped reading.

use std::fmt::{self, Write as _};
use std::io::{self, Write as _};

use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;

use crate::output::harmless;

/// How the names of this workspace's crates start.
const OWN_CRATES: &str = "viewmill";

#[derive(clap::Args)]
pub struct LogFlags {
    /// The least important events that are logged, on standard error
    #[arg(
        long,
        global = true,
        value_name = "LEVEL",
        env = "VIEWMILL_LOG_LEVEL",
        value_enum,
        default_value = "info",
        ignore_case = true
    )]
    log_level: LogLevel,

    /// How the log is written
    #[arg(
        long,
        global = true,
        value_name = "FORMAT",
        env = "VIEWMILL_LOG_FORMAT",
        value_enum,
        default_value = "text",
        ignore_case = true
    )]
    log_format: LogFormat,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

/// How an event is written as text.
#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// For a process that is left running: one line, after the time and the level.
    Timed,
    /// For a command that someone watches: after `warning:` or `note:`.
    Plain,
}

impl LogFlags {
    /// Sends the events of every thread to standard error from now on.
    pub fn start(&self, style: Style) {
        let own = match self.log_level {
            LogLevel::Error => LevelFilter::ERROR,
            LogLevel::Warn => LevelFilter::WARN,
            LogLevel::Info => LevelFilter::INFO,
            LogLevel::Debug => LevelFilter::DEBUG,
            LogLevel::Trace => LevelFilter::TRACE,
        };
        // A library's warning would read as one about the user's own script.
        let libraries = if style == Style::Plain && own < LevelFilter::DEBUG {
            LevelFilter::OFF
        } else {
            own.min(LevelFilter::WARN)
        };
        let is_logged = move |event: &Metadata<'_>| {
            let is_own = event.module_path().is_some_and(|path| path.starts_with(OWN_CRATES));
            // This library logs each error that it returns, and the engine reports those itself.
            let is_echo = event.target().starts_with("pgwire_replication");
            let limit = match () {
                _ if is_own => own,
                _ if is_echo && own < LevelFilter::DEBUG => LevelFilter::OFF,
                _ => libraries,
            };
            !event.is_span() && *event.level() <= limit
        };
        let registry =
            tracing_subscriber::registry().with(filter_fn(is_logged).with_max_level_hint(own));
        let outcome = match self.log_format {
            LogFormat::Text => {
                let lines = tracing_subscriber::fmt::layer()
                    .event_format(style)
                    .with_writer(io::stderr)
                    .log_internal_errors(false);
                tracing::subscriber::set_global_default(registry.with(lines))
            }
            LogFormat::Json => {
                let lines = tracing_subscriber::fmt::layer()
                    .json()
                    .flatten_event(true)
                    .with_writer(|| JsonLines)
                    .log_internal_errors(false);
                tracing::subscriber::set_global_default(registry.with(lines))
            }
        };
        outcome.expect("the log is started once");
    }
}

/// Writes a line that is no event of the log, such as a command's last error.
pub fn say(line: &str) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

impl<S, N> FormatEvent<S, N> for Style
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        _context: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let mut text = harmless(&format!("{}{}", fields.message, fields.others));
        let target = event.metadata().target();
        if !target.starts_with(OWN_CRATES) {
            text = format!("{target}: {text}");
        }
        let level = *event.metadata().level();
        match self {
            Style::Timed => {
                SystemTime.format_time(&mut out)?;
                // A line break in a user's text could otherwise forge an event.
                writeln!(out, " {:>5} {}", level.as_str(), text.replace('\n', "\\n"))
            }
            Style::Plain if level <= Level::WARN => writeln!(out, "warning: {text}"),
            Style::Plain => writeln!(out, "note: {text}"),
        }
    }
}

/// An event's message, and its other fields as ` name=value`.
#[derive(Default)]
struct Fields {
    message: String,
    others: String,
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let _ = match field.name() {
            "message" => write!(self.message, "{value:?}"),
            name => write!(self.others, " {name}={value:?}"),
        };
    }
}

/// Standard error, with the control characters escaped that JSON allows as they are.
struct JsonLines;

impl io::Write for JsonLines {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut line = String::with_capacity(bytes.len());
        for character in String::from_utf8_lossy(bytes).chars() {
            if character.is_control() && character != '\n' {
                let _ = write!(line, "\\u{:04x}", u32::from(character));
            } else {
                line.push(character);
            }
        }
        io::stderr().write_all(line.as_bytes())?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
