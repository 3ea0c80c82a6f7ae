//! What is kept in the place of a password: SCRAM-SHA-256's verifier, from RFC 5802. It is enough
//! to check a password or a client's proof, and not enough to log in with.

use std::num::NonZeroU32;
use std::sync::LazyLock;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::{digest, hmac, pbkdf2};
use serde::{Deserialize, Serialize};

const ROUNDS: NonZeroU32 = NonZeroU32::new(4096).expect("it is not zero");

/// Known only to this process.
static SECRET: LazyLock<[u8; 32]> = LazyLock::new(rand::random);

/// This is part of the stored format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Verifier {
    pub salt: Vec<u8>,
    pub rounds: NonZeroU32,
    stored_key: Vec<u8>,
    server_key: Vec<u8>,
}

fn signed(key: &[u8], text: &[u8]) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text).as_ref().into()
}

pub fn sha256(bytes: &[u8]) -> Vec<u8> {
    digest::digest(&digest::SHA256, bytes).as_ref().into()
}

/// A digest of a text that holds a password, which is as slow to guess from as a verifier.
pub fn slow_digest(text: &str, salt: &[u8]) -> Vec<u8> {
    Verifier::salted(text, salt.into(), ROUNDS).stored_key
}

impl Verifier {
    pub fn new(password: &str) -> Self {
        Self::salted(password, rand::random::<[u8; 16]>().into(), ROUNDS)
    }

    fn salted(password: &str, salt: Vec<u8>, rounds: NonZeroU32) -> Self {
        // As in PostgreSQL, a password that cannot be normalised is taken as it is.
        let (password, mut salted) =
            (stringprep::saslprep(password).unwrap_or(password.into()), [0; 32]);
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, rounds, &salt, password.as_bytes(), &mut salted);
        Self {
            salt,
            rounds,
            stored_key: sha256(&signed(&salted, b"Client Key")),
            server_key: signed(&salted, b"Server Key"),
        }
    }

    /// One that nothing satisfies, for a user who does not exist. Its salt is as steady as a real one's.
    pub fn decoy(user: &str) -> Self {
        let salt = signed(&*SECRET, user.as_bytes())[..16].into();
        Self {
            salt,
            rounds: ROUNDS,
            stored_key: rand::random::<[u8; 32]>().into(),
            server_key: Vec::new(),
        }
    }

    pub fn accepts(&self, password: &str) -> bool {
        verify_slices_are_equal(
            &Self::salted(password, self.salt.clone(), self.rounds).stored_key,
            &self.stored_key,
        )
        .is_ok()
    }

    /// Stands for a password with this verifier, so that one which was accepted can be known again cheaply.
    pub fn token(&self, password: &str) -> Vec<u8> {
        signed(&*SECRET, &[&self.stored_key, password.as_bytes()].concat())
    }

    /// The server's signature on an exchange, if the client's `proof` of it holds.
    pub fn answer(&self, exchange: &str, proof: &[u8]) -> Option<Vec<u8>> {
        let key = Vec::from_iter(
            signed(&self.stored_key, exchange.as_bytes()).iter().zip(proof).map(|(a, b)| a ^ b),
        );
        verify_slices_are_equal(&sha256(&key), &self.stored_key)
            .ok()
            .map(|()| signed(&self.server_key, exchange.as_bytes()))
    }
}
