//! How two processes prove to each other that they have the cluster's secret, without sending it.
//!
//! 1. Each sends its greeting, which holds a random challenge.
//! 2. If both have a certificate, they start TLS.
//! 3. The caller sends its proof: an HMAC, keyed by the secret, of its role, both greetings and
//!    the TLS session.
//! 4. Only if that is right does the other send its own. So a stranger who calls gets nothing
//!    against which to try guesses.
//!
//! A cluster with no secret takes the same steps with an empty one.

use std::io::{self, Read, Write};

use aws_lc_rs::hmac;

use super::greeting::{Greeting, PREFIX};
use super::link::{Link, Socket, cause};
use super::{Cluster, tls};

const MAX_GREETING_BYTES: usize = 300;
const PROOF_BYTES: usize = 32;
/// What a wrong proof is answered with, so that the caller can tell why it is turned away.
const NO_PROOF: [u8; PROOF_BYTES] = [0; PROOF_BYTES];

#[derive(Clone, Copy)]
pub(super) enum Role {
    Caller,
    Called,
}

/// Why the other end is turned away.
pub(super) enum Refusal {
    /// What it sent is no greeting at all.
    NotAPeer,
    Because(String),
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self::Because(cause(&error))
    }
}

/// A process that has proved the secret.
pub(super) struct Proved {
    greeting: Greeting,
    link: Link,
    /// This process's proof, if it has yet to be sent.
    answer: Option<hmac::Tag>,
}

impl Proved {
    /// Ends the handshake. A caller counts on the link from here on, so this step is left to the
    /// thread that decides which connections to keep.
    pub fn confirm(self) -> io::Result<(Greeting, Link)> {
        if let Some(answer) = self.answer {
            (&self.link).write_all(answer.as_ref())?;
        }
        Ok((self.greeting, self.link))
    }
}

pub(super) fn shake_hands(
    cluster: &Cluster,
    own: &Greeting,
    mut socket: Socket,
    role: Role,
) -> Result<Proved, Refusal> {
    let said = own.to_string().into_bytes();
    socket.write_all(&said)?;
    let heard = read_greeting(&mut socket)?;
    let Some(greeting) = Greeting::parse(&String::from_utf8_lossy(&heard)) else {
        return Err(Refusal::Because("its greeting is not one of this version".into()));
    };
    if greeting.has_tls != own.has_tls {
        let which = if own.has_tls { "this process" } else { "it" };
        return Err(Refusal::Because(format!("only {which} has --tls-cert")));
    }
    let session = match (&cluster.tls, role) {
        (None, _) => None,
        (Some(_), Role::Caller) => Some(tls::connect(&mut socket)?),
        (Some(config), Role::Called) => Some(tls::accept(&mut socket, config)?),
    };
    let mut transcript = match role {
        Role::Caller => [said, heard].concat(),
        Role::Called => [heard, said].concat(),
    };
    if let Some(session) = &session {
        transcript.extend(tls::binding(session)?);
    }
    let link = Link::new(socket, session);
    let answer = exchange_proofs(cluster, &link, &transcript, role)?;
    Ok(Proved { greeting, link, answer })
}

/// Reads one line a byte at a time, since what follows it is not the greeting's.
fn read_greeting(socket: &mut Socket) -> Result<Vec<u8>, Refusal> {
    let mut line = Vec::new();
    while line.last() != Some(&b'\n') {
        let mut byte = [0];
        socket.read_exact(&mut byte)?;
        line.push(byte[0]);
        let starts_right = line.iter().zip(PREFIX.as_bytes()).all(|(got, wanted)| got == wanted);
        if !starts_right || line.len() > MAX_GREETING_BYTES {
            return Err(Refusal::NotAPeer);
        }
    }
    Ok(line)
}

/// Checks the other's proof. Returns this process's own, unless that had to be sent first.
fn exchange_proofs(
    cluster: &Cluster,
    mut link: &Link,
    transcript: &[u8],
    role: Role,
) -> Result<Option<hmac::Tag>, Refusal> {
    let secret = cluster.secret.as_deref().unwrap_or_default();
    let key = hmac::Key::new(hmac::HMAC_SHA256, &[PREFIX.as_bytes(), secret].concat());
    let by_caller = ["caller".as_bytes(), transcript].concat();
    let by_called = ["called".as_bytes(), transcript].concat();
    let mut proof = [0; PROOF_BYTES];
    match role {
        Role::Caller => {
            link.write_all(hmac::sign(&key, &by_caller).as_ref())?;
            link.read_exact(&mut proof)?;
            if hmac::verify(&key, &by_called, &proof).is_ok() {
                return Ok(None);
            }
        }
        Role::Called => {
            link.read_exact(&mut proof)?;
            if hmac::verify(&key, &by_caller, &proof).is_ok() {
                return Ok(Some(hmac::sign(&key, &by_called)));
            }
            let _ = link.write_all(&NO_PROOF);
        }
    }
    Err(Refusal::Because("it did not prove the same VIEWMILL_CLUSTER_SECRET".into()))
}
