//! The database's errors as ours, each with its remedy. One that may pass by itself is `Unreachable`.

use std::error::Error as _;
use std::fmt::Display;

use pgwire_replication::PgWireError;
use viewmill_change::{Code, Error};

use crate::settings::Settings;

impl Settings {
    pub(crate) fn unreachable(&self, cause: impl Display) -> Error {
        Code::Unreachable.error(format!("PostgreSQL at {}:{}: {cause}", self.host, self.port))
    }

    pub(crate) fn client_error(&self, error: tokio_postgres::Error) -> Error {
        if let Some(said) = error.as_db_error() {
            let detail = said.detail().map_or(String::new(), |detail| format!(" ({detail})"));
            return self.server_error(said.code().code(), &format!("{}{detail}", said.message()));
        }
        match error.source().map(ToString::to_string) {
            Some(cause) if cause.contains("password missing") => Code::BadPassword
                .error(format!("PostgreSQL asks for the password of {}", self.role()))
                .with_hint("give the connection password = env('NAME')"),
            Some(cause) => self.unreachable(format_args!("{error}: {cause}")),
            None => self.unreachable(error),
        }
    }

    pub(crate) fn stream_error(&self, error: PgWireError) -> Error {
        match &error {
            PgWireError::Server(text) => match text.rsplit_once(" (SQLSTATE ") {
                Some((message, state)) => self.server_error(state.trim_end_matches(')'), message),
                None => self.unreachable(text),
            },
            PgWireError::Tls(cause) => self.unreachable(cause).with_hint(tls_remedy(cause)),
            PgWireError::Io(cause) => self.unreachable(cause),
            _ => self.unreachable(error),
        }
    }

    fn server_error(&self, sqlstate: &str, message: &str) -> Error {
        let role = self.role();
        let said = |code: Code| code.error(format!("PostgreSQL: {message}"));
        match sqlstate {
            "28P01" => said(Code::BadPassword).with_hint(
                "check the connection's user, and the password that its variable holds",
            ),
            "28000" => said(Code::BadPassword).with_hint(format!(
                "see that the role {role} exists, and that pg_hba.conf lets it in with this sslmode"
            )),
            "3D000" => said(Code::UndefinedObject).with_hint("check the connection's database"),
            "42501" if message.contains("walsender") || message.contains("WAL sender") => {
                said(Code::Forbidden).with_hint(format!(
                    "in PostgreSQL, run ALTER ROLE {role} REPLICATION, or on RDS, GRANT rds_replication TO {role}"
                ))
            }
            "42501" => {
                said(Code::Forbidden).with_hint(format!("in PostgreSQL, grant that to {role}"))
            }
            "53400" => said(Code::Unreachable).with_hint(
                "drop a slot that is not used, or raise max_replication_slots; a snapshot needs a second slot for a moment",
            ),
            "53300" => said(Code::Unreachable).with_hint(
                "raise max_connections or max_wal_senders, whichever the message names",
            ),
            "42704" => said(Code::UndefinedObject),
            "55P03" | "57014" => said(Code::Conflict),
            "22021" | "22P05" => said(Code::BadEncoding)
                .with_hint("mend the text in PostgreSQL, which has no form in UTF-8"),
            "55006" => said(Code::Unreachable),
            _ if ["08", "40", "53", "57", "58"].iter().any(|class| sqlstate.starts_with(class)) => {
                said(Code::Unreachable)
            }
            _ => said(Code::WrongState),
        }
    }
}

fn tls_remedy(cause: &str) -> &'static str {
    if cause.contains("does not support TLS") {
        "turn ssl on in PostgreSQL, or on a network that you trust set sslmode = 'disable'"
    } else if cause.contains("not valid for name") {
        "set host to a name that the certificate has, or set sslmode = 'verify-ca'"
    } else if cause.contains("CaUsedAsEndEntity") {
        "give the server a certificate that is not an authority's own, and name the authority in sslrootcert"
    } else if cause.contains("config error") {
        "check the files that sslrootcert, sslcert and sslkey name"
    } else {
        "name the PEM file of the authority that signed the server's certificate in sslrootcert, \
         and see that the certificate has not expired"
    }
}
