//! From a new socket to a client that has logged in.

use pgwire::api::auth::Password;
use pgwire::api::auth::sasl::scram::{ScramServerAuth, gen_salted_password};
use pgwire::messages::response::SslResponse;
use pgwire::messages::startup::{
    Authentication, NegotiateProtocolVersion, PasswordMessageFamily, Startup,
};
use pgwire::messages::{PgWireFrontendMessage as Message, SslNegotiationMetaMessage};
use viewmill_change::{Code, Result};
use viewmill_engine::Client;

use super::wire::{Wire, violation};
use crate::{ADMIN, Context};

const SCRAM_ROUNDS: usize = 4096;

/// The client's startup message, or None if it only came to cancel a statement.
pub(super) fn greet(wire: &mut Wire, context: &Context) -> Result<Option<Startup>> {
    // Two kinds of encryption may be asked for, and then the message is looked at twice.
    for _ in 0..4 {
        match wire.receive()? {
            Message::SslNegotiation(SslNegotiationMetaMessage::None) => {
                wire.context.awaiting_frontend_ssl = false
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

pub(super) fn log_in(wire: &mut Wire, startup: &Startup, context: &Context) -> Result<()> {
    let user = startup.parameters.get("user").map_or("", String::as_str);
    let Some(password) = &context.config.password else {
        let unknown = || {
            Code::BadPassword.error(format!("user \"{user}\" does not exist; connect as {ADMIN}"))
        };
        return if user == ADMIN { wire.send(Authentication::Ok) } else { Err(unknown()) };
    };
    let mut ask = |question: Authentication| -> Result<PasswordMessageFamily> {
        wire.send(question).and_then(|()| wire.flush())?;
        match wire.receive()? {
            Message::PasswordMessageFamily(answer) => Ok(answer),
            _ => Err(violation("a password was asked for")),
        }
    };
    let (mut scram, salt) = (ScramServerAuth::new(), rand::random::<[u8; 16]>());
    scram.set_iterations(SCRAM_ROUNDS);
    let first = ask(Authentication::SASL(vec!["SCRAM-SHA-256".into()]))?
        .into_sasl_initial_response()
        .map_err(violation)?;
    let secret =
        Password::new(Some(salt.into()), gen_salted_password(password, &salt, SCRAM_ROUNDS));
    let (challenge, scram) = scram
        .on_client_first_message(&first.data.unwrap_or_default(), secret)
        .map_err(violation)?;
    let last = ask(Authentication::SASLContinue(challenge.into()))?
        .into_sasl_response()
        .map_err(violation)?;
    match scram.on_client_final_message(&last.data) {
        Ok(proof) if user == ADMIN && proof.starts_with("v=") => wire
            .send(Authentication::SASLFinal(proof.into()))
            .and_then(|()| wire.send(Authentication::Ok)),
        _ => {
            Err(Code::BadPassword
                .error(format!("password authentication failed for user \"{user}\"")))
        }
    }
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
            extension if extension.starts_with("_pq_.") => {}
            // Drivers send their machine's own. They are told the server's, and follow those.
            name @ ("timezone" | "client_encoding" | "datestyle" | "extra_float_digits") => {
                drop(client.configure(name, value))
            }
            name => client.configure(name, value)?,
        }
    }
    Ok(())
}
