//! Messages in and out of one socket.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{BufMut, BytesMut};
use pgwire::messages::response::{ErrorResponse, NoticeResponse};
use pgwire::messages::{DecodeContext, Message, PgWireFrontendMessage, ProtocolVersion};
use rustls::{ServerConfig, ServerConnection, Stream};
use viewmill_change::{Code, Error, Result};

/// The longest message: a statement, or the values of its parameters.
const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// The longest before the client has logged in.
const MAX_GREETING_BYTES: usize = 10_000;
const BUFFER_BYTES: usize = 64 << 10;
/// Most clients only ever send short messages, so the buffer for reading starts at this size.
const FIRST_READ_BYTES: usize = 2 << 10;

pub(super) struct Wire {
    pub socket: TcpStream,
    tls: Option<ServerConnection>,
    pub context: DecodeContext,
    pub is_trusted: bool,
    /// Nothing more can be read or written.
    pub is_broken: bool,
    input: BytesMut,
    scratch: Vec<u8>,
    output: BytesMut,
}

pub(super) fn violation(what: impl std::fmt::Display) -> Error {
    Code::Protocol.error(format!("protocol violation: {what}"))
}

impl Wire {
    pub fn new(socket: TcpStream) -> Self {
        let (context, scratch) =
            (DecodeContext::new(ProtocolVersion::PROTOCOL3_0), vec![0; FIRST_READ_BYTES]);
        Self {
            socket,
            tls: None,
            context,
            is_trusted: false,
            is_broken: false,
            input: BytesMut::new(),
            scratch,
            output: BytesMut::new(),
        }
    }

    /// All that follows is encrypted.
    pub fn encrypt(&mut self, config: &Arc<ServerConfig>) -> Result<()> {
        // Someone on the way could have put these bytes here, to be taken for the client's.
        if !self.input.is_empty() || self.is_encrypted() {
            return Err(violation("more was sent after the request for TLS"));
        }
        self.tls = Some(ServerConnection::new(config.clone()).map_err(violation)?);
        Ok(())
    }

    pub fn is_encrypted(&self) -> bool {
        self.tls.is_some()
    }

    fn broken(&mut self, error: Error) -> Error {
        self.is_broken = true;
        error
    }

    fn read_more(&mut self) -> std::io::Result<()> {
        let count = match &mut self.tls {
            Some(tls) => Stream::new(tls, &mut self.socket).read(&mut self.scratch),
            None => self.socket.read(&mut self.scratch),
        };
        match count {
            Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(()),
            Err(error) => Err(error),
            Ok(count) => {
                self.input.extend_from_slice(&self.scratch[..count]);
                if count == self.scratch.len() {
                    self.scratch.resize(BUFFER_BYTES, 0);
                }
                Ok(())
            }
        }
    }

    fn fill(&mut self, bytes: usize) -> Result<()> {
        while self.input.len() < bytes {
            self.read_more().map_err(|error| self.broken(error.into()))?;
        }
        Ok(())
    }

    /// Says whether any input came within `timeout`.
    pub fn wait(&mut self, timeout: Duration) -> Result<bool> {
        let started = Instant::now();
        while self.input.is_empty() {
            let left = timeout.saturating_sub(started.elapsed());
            if left.is_zero() {
                return Ok(false);
            }
            self.socket.set_read_timeout(Some(left))?;
            let outcome = self.read_more();
            self.socket.set_read_timeout(None)?;
            if let Err(error) = outcome
                && error.kind() != ErrorKind::WouldBlock
            {
                return Err(self.broken(error.into()));
            }
        }
        Ok(true)
    }

    /// The type of the next message.
    pub fn peek(&mut self) -> Result<u8> {
        self.fill(1).map(|()| self.input[0])
    }

    /// An error that leaves the wire whole is about that one message.
    pub fn receive(&mut self) -> Result<PgWireFrontendMessage> {
        let start = usize::from(!self.context.awaiting_frontend_startup);
        self.fill(start + 4)?;
        let length =
            u32::from_be_bytes(self.input[start..start + 4].try_into().expect("it is four bytes"))
                as usize;
        let limit = if self.is_trusted { MAX_MESSAGE_BYTES } else { MAX_GREETING_BYTES };
        if length > limit {
            let hint = if self.is_trusted {
                "load many rows with COPY"
            } else {
                "this port speaks the PostgreSQL protocol"
            };
            return Err(self.broken(
                Code::Limit
                    .error(format!("a message may have at most {limit} bytes"))
                    .with_hint(hint),
            ));
        }
        self.fill(start + length)?;
        // The decoder would put replacement characters in a statement.
        let strings = [(b'Q', 1), (b'P', 2)]
            .into_iter()
            .find(|(kind, _)| self.is_trusted && self.input[0] == *kind)
            .map_or(0, |(_, count)| count);
        let body = self.input.get(start + 4..start + length).unwrap_or_default();
        let is_text =
            body.split(|&byte| byte == 0).take(strings).all(|text| str::from_utf8(text).is_ok());
        match PgWireFrontendMessage::decode(&mut self.input, &self.context) {
            Ok(Some(_)) if !is_text => Err(Code::BadText.error("the statement is not UTF-8")),
            Ok(Some(message)) => Ok(message),
            Ok(None) => Err(self.broken(violation("a message is cut short"))),
            Err(cause) => Err(self.broken(violation(cause))),
        }
    }

    pub fn send(&mut self, message: impl Message) -> Result<()> {
        let start = self.output.len();
        message.encode(&mut self.output).map_err(|cause| {
            self.output.truncate(start);
            Code::Limit.error(cause.to_string())
        })
    }

    /// Sends whole messages that have been encoded already.
    pub fn send_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        for part in bytes.chunks(BUFFER_BYTES) {
            self.output.put_slice(part);
            self.flush_if_full()?;
        }
        Ok(())
    }

    fn flush_if_full(&mut self) -> Result<()> {
        if self.output.len() > BUFFER_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<()> {
        let outcome = match self.tls.as_mut().map(|tls| Stream::new(tls, &mut self.socket)) {
            Some(mut stream) => stream.write_all(&self.output).and_then(|()| stream.flush()),
            None => self.socket.write_all(&self.output),
        };
        self.output.clear();
        outcome.map_err(|error| self.broken(error.into()))
    }

    /// Sends an error, whose position is in `sql`.
    pub fn report(&mut self, severity: &str, error: &Error, sql: &str) -> Result<()> {
        let offset = |(line, column): (u32, u32)| {
            let before =
                sql.split_inclusive('\n').take(line as usize - 1).map(|line| line.chars().count());
            (before.sum::<usize>() + column as usize).to_string()
        };
        let position = error.position().filter(|_| !sql.is_empty()).map(offset);
        let fields = [
            (b'S', Some(severity)),
            (b'V', Some(severity)),
            (b'C', Some(error.sqlstate())),
            (b'M', Some(error.message())),
            (b'H', error.hint()),
            (b'P', position.as_deref()),
        ];
        self.send(ErrorResponse::new(
            fields.into_iter().filter_map(|(tag, text)| Some((tag, c_string(text?)))).collect(),
        ))
    }

    pub fn warn(&mut self, warning: &str) -> Result<()> {
        let fields = [(b'S', "WARNING"), (b'V', "WARNING"), (b'C', "01000"), (b'M', warning)];
        self.send(NoticeResponse::new(fields.map(|(tag, text)| (tag, c_string(text))).into()))
    }
}

/// Writes the body of a message.
type Body<'a> = &'a mut dyn FnMut(&mut BytesMut) -> Result<()>;

/// Where messages go: a socket, or bytes that are to be sent to several.
pub(super) trait Messages {
    /// Adds a message of type `kind` whose body `write` appends, with no copy made of it.
    fn message(&mut self, kind: u8, write: Body) -> Result<()>;
}

impl Messages for BytesMut {
    fn message(&mut self, kind: u8, write: Body) -> Result<()> {
        let start = self.len();
        self.put_u8(kind);
        self.put_i32(0);
        write(self).inspect_err(|_| self.truncate(start))?;
        let length = (self.len() - start - 1) as i32;
        self[start + 1..start + 5].copy_from_slice(&length.to_be_bytes());
        Ok(())
    }
}

impl Messages for Wire {
    fn message(&mut self, kind: u8, write: Body) -> Result<()> {
        self.output.message(kind, write)?;
        self.flush_if_full()
    }
}

/// Text that cannot end its field early.
pub(super) fn c_string(text: &str) -> String {
    text.replace('\0', "\\0")
}
