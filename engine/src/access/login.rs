//! A proof of who a client is, which holds only while the user keeps the password that it was made
//! with. Every statement and stream looks at it, so a new password shuts out whoever had the old one.

use std::sync::{Arc, OnceLock};

use viewmill_change::{Code, Error, Result};

use super::UserId;

/// A user under one password. The default is admin, whose password cannot change while the server runs.
#[derive(Clone)]
pub struct Login {
    pub user: UserId,
    /// All its clones share the reason why it has ended.
    ended: Arc<OnceLock<Error>>,
}

impl Default for Login {
    fn default() -> Self {
        Self::new(UserId::ADMIN)
    }
}

impl Login {
    pub(super) fn new(user: UserId) -> Self {
        Self { user, ended: Arc::default() }
    }

    pub(super) fn end(&self, cause: &str) {
        self.ended.get_or_init(|| Code::Forbidden.error(format!("permission denied: {cause}")));
    }

    /// Fails once the user has another password, or has been dropped.
    pub fn check(&self) -> Result<()> {
        self.ended.get().cloned().map_or(Ok(()), Err)
    }
}
