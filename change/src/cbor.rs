//! The form in which data is stored. CBOR names its fields, so a later release can add some.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Code, Result};

pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes)
        .map_err(|error| Code::Internal.error(format!("it cannot be stored: {error}")))?;
    Ok(bytes)
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    /// A view's plan is as deep as its query.
    const MAX_DEPTH: usize = 1 << 16;
    ciborium::de::from_reader_with_recursion_limit(bytes, MAX_DEPTH)
        .map_err(|error| Code::Damaged.error(format!("a record cannot be read: {error}")))
}
