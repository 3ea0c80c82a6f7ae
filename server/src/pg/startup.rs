//! From a new socket to a client that has logged in.

use base64::prelude::{BASE64_STANDARD, Engine};
use pgwire::messages::response::SslResponse;
use pgwire::messages::startup::{
    Authentication, NegotiateProtocolVersion, PasswordMessageFamily, Startup,
};
use pgwire::messages::{PgWireFrontendMessage as Message, SslNegotiationMetaMessage};
use viewmill_change::{Code, Result};
use viewmill_engine::{Client, Login, Verifier};

use super::wire::{Wire, violation};
use crate::{ADMIN, Context};

/// The client's startup message, or None if it only came to cancel a statement.
pub(super) fn greet(wire: &mut Wire, context: &Context) -> Result<Option<Startup>> {
    // Two kinds of encryption may be asked for, and then the message is looked at twice.
    for _ in 0..5 {
        match wire.receive()? {
            Message::SslNegotiation(SslNegotiationMetaMessage::None) => {
                wire.context.awaiting_frontend_ssl = false
            }
            Message::SslNegotiation(SslNegotiationMetaMessage::PostgresSsl(_))
                if let Some(tls) = &context.tls =>
            {
                wire.send(SslResponse::Accept)
                    .and_then(|()| wire.flush())
                    .and_then(|()| wire.encrypt(tls))?
            }
            Message::SslNegotiation(_) => {
                wire.send(SslResponse::Refuse).and_then(|()| wire.flush())?
            }
            Message::CancelRequest(request) => {
                request
                    .secret_key
                    .as_i32()
                    .into_iter()
                    .for_each(|secret| context.clients.cancel(request.pid, secret));
                return Ok(None);
            }
            Message::Startup(_) if context.tls.is_some() && !wire.is_encrypted() => {
                return Err(Code::Protocol
                    .error("this server takes only TLS connections")
                    .with_hint("connect with sslmode=require or stricter"));
            }
            Message::Startup(startup) if startup.protocol_number_major == 3 => {
                wire.context.awaiting_frontend_startup = false;
                let extensions = Vec::from_iter(
                    startup.parameters.keys().filter(|name| name.starts_with("_pq_.")).cloned(),
                );
                if startup.protocol_number_minor > 0 || !extensions.is_empty() {
                    wire.send(NegotiateProtocolVersion::new(3 << 16, extensions))?;
                }
                return Ok(Some(startup));
            }
            _ => break,
        }
    }
    Err(violation("there was no startup message for version 3"))
}

pub(super) fn log_in(wire: &mut Wire, startup: &Startup, context: &Context) -> Result<Login> {
    let name = startup.parameters.get("user").map_or("", String::as_str);
    if name != ADMIN && !context.service.has_passwords() {
        return Err(
            Code::BadPassword.error(format!("user \"{name}\" does not exist; connect as {ADMIN}"))
        );
    }
    let address = wire.socket.peer_addr()?.ip();
    let verifier = context.service.login(name).1;
    let exchange = verifier.as_ref().map(|verifier| exchange(wire, verifier)).transpose()?;
    // The turn is taken only now, or many could begin at once and guess later.
    let attempt = context.attempt(address, name)?;
    let signature = attempt
        .verifier
        .as_ref()
        .zip(exchange)
        .and_then(|(verifier, (said, proof))| verifier.answer(&said, &proof));
    let is_proved = signature.is_some() || attempt.verifier.is_none();
    let login = attempt.finish(is_proved, "the PostgreSQL protocol")?;
    if let Some(signature) = signature {
        wire.send(Authentication::SASLFinal(
            format!("v={}", BASE64_STANDARD.encode(signature)).into(),
        ))?;
    }
    wire.send(Authentication::Ok).map(|()| login)
}

/// SCRAM-SHA-256 up to the client's proof. Returns what both sides sign, and that proof. The
/// library's own server needs the salted password, with which anyone could log in.
fn exchange(wire: &mut Wire, verifier: &Verifier) -> Result<(String, Vec<u8>)> {
    let mut ask = |question: Authentication| -> Result<PasswordMessageFamily> {
        wire.send(question).and_then(|()| wire.flush())?;
        match wire.receive()? {
            Message::PasswordMessageFamily(answer) => Ok(answer),
            _ => Err(violation("a password was asked for")),
        }
    };
    let malformed = || violation("a SCRAM message is malformed");
    let first = ask(Authentication::SASL(vec!["SCRAM-SHA-256".into()]))?
        .into_sasl_initial_response()
        .map_err(violation)?;
    let first = String::from_utf8(first.data.unwrap_or_default().into()).map_err(violation)?;
    let (header, first) = first
        .split_at_checked(3)
        .filter(|(header, _)| ["n,,", "y,,"].contains(header))
        .ok_or_else(malformed)?;
    let nonce =
        first.split(',').nth(1).and_then(|field| field.strip_prefix("r=")).ok_or_else(malformed)?;
    let nonce = format!("{nonce}{}", BASE64_STANDARD.encode(rand::random::<[u8; 18]>()));
    let challenge =
        format!("r={nonce},s={},i={}", BASE64_STANDARD.encode(&verifier.salt), verifier.rounds);
    let last = ask(Authentication::SASLContinue(challenge.clone().into()))?
        .into_sasl_response()
        .map_err(violation)?;
    let last = String::from_utf8(last.data.into()).map_err(violation)?;
    let expected = [format!("c={}", BASE64_STANDARD.encode(header)), format!("r={nonce}")];
    let (last, proof) = last
        .rsplit_once(",p=")
        .filter(|(last, _)| last.split(',').take(2).eq(&expected))
        .ok_or_else(malformed)?;
    Ok((format!("{first},{challenge},{last}"), BASE64_STANDARD.decode(proof).map_err(violation)?))
}

/// Applies the settings that came with the startup message.
pub(super) fn configure(client: &mut Client, startup: &Startup) -> Result<()> {
    let options = startup
        .parameters
        .get("options")
        .into_iter()
        .flat_map(|options| options.split_whitespace());
    let options = options.filter_map(|option| {
        option.trim_start_matches("-c").trim_start_matches("--").split_once('=')
    });
    for (name, value) in startup
        .parameters
        .iter()
        .map(|(name, value)| (name.as_str(), value.as_str()))
        .chain(options)
    {
        match name.to_lowercase().as_str() {
            "user" | "database" | "options" => {}
            "application_name" if ["pg_dump", "pg_dumpall"].contains(&value) => {
                return Err(Code::Unsupported.error(format!(
                    "{value} is not supported, as it would leave out sources, sinks and policies; SHOW CREATE gives each definition, and BACKUP TO copies all"
                )));
            }
            extension if extension.starts_with("_pq_.") => {}
            // Drivers send their machine's own. If one is not known, they are told the server's, and follow that.
            name @ ("timezone" | "client_encoding" | "datestyle" | "extra_float_digits") => {
                drop(client.configure(name, value))
            }
            name => client.configure(name, value)?,
        }
    }
    Ok(())
}
