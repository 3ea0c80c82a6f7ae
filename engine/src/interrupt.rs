//! The ways in which a running statement is ended from outside.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use viewmill_catalog::access::UserId;
use viewmill_change::{Code, Error, Result};

/// Long work asks this between its slices, and ends with its error.
pub(crate) type Watch<'a> = &'a dyn Fn() -> Result<()>;

/// The longest that a wait goes without asking its [`Watch`].
pub(crate) const PATIENCE: Duration = Duration::from_millis(20);

/// The [`Watch`] of work that nothing may end.
pub(crate) fn to_the_end() -> Result<()> {
    Ok(())
}

/// A proof of who a client is, which holds only while the user keeps the password that it was made
/// with. The default is that of a program which has the engine itself, and never ends.
#[derive(Clone)]
pub struct Login {
    pub user: UserId,
    /// All its clones share the reason why it has ended.
    ended: Arc<OnceLock<Error>>,
    /// It also ends with any of these.
    parents: Vec<Login>,
}

impl Default for Login {
    fn default() -> Self {
        Self::new(UserId::ADMIN)
    }
}

impl Login {
    pub(crate) fn new(user: UserId) -> Self {
        Self { user, ended: Arc::default(), parents: Vec::new() }
    }

    /// A login of the same user that can be ended alone. It ends with this one, and with its `sponsor`.
    pub fn derived(&self, sponsor: Option<&Login>) -> Self {
        Self {
            parents: [self].into_iter().chain(sponsor).cloned().collect(),
            ..Self::new(self.user)
        }
    }

    pub fn end(&self, cause: &str) {
        self.ended.get_or_init(|| Code::Forbidden.error(format!("permission denied: {cause}")));
    }

    /// Fails once the user has another password, or has been dropped.
    pub fn check(&self) -> Result<()> {
        self.parents.iter().try_for_each(Self::check)?;
        self.ended.get().cloned().map_or(Ok(()), Err)
    }
}

/// Ends a session's running statement from another thread, or when its login ends.
#[derive(Clone, Default)]
pub struct Interrupt {
    reason: Arc<Mutex<Option<Error>>>,
    termination: Arc<OnceLock<Error>>,
    pub login: Login,
}

impl Interrupt {
    pub fn new(login: Login) -> Self {
        Self { login, ..Self::default() }
    }

    /// With none, statements may run again.
    pub fn set(&self, reason: Option<Error>) {
        *self.reason.lock() = reason;
    }

    /// Ends the session for good.
    pub(crate) fn terminate(&self, reason: Error) {
        self.termination.get_or_init(|| reason);
    }

    /// Fails once the session can run no further statement.
    pub fn check_alive(&self) -> Result<()> {
        self.login.check()?;
        self.termination.get().cloned().map_or(Ok(()), Err)
    }

    pub fn check(&self) -> Result<()> {
        self.check_alive()?;
        self.reason.lock().clone().map_or(Ok(()), Err)
    }
}

/// All that can end one statement.
#[derive(Clone)]
pub(crate) struct Deadline {
    pub interrupt: Interrupt,
    started: Instant,
    timeout: Option<Duration>,
}

impl Default for Deadline {
    fn default() -> Self {
        Self::new(Interrupt::default(), None)
    }
}

impl Deadline {
    pub fn new(interrupt: Interrupt, timeout: Option<Duration>) -> Self {
        Self { interrupt, started: Instant::now(), timeout }
    }

    /// Fails once it has been cancelled or has run for too long.
    pub fn check(&self) -> Result<()> {
        match self.timeout.filter(|timeout| self.started.elapsed() > *timeout) {
            Some(timeout) => Err(Code::Cancelled
                .error(format!(
                    "the statement was cancelled after its statement_timeout of {timeout:?}"
                ))
                .with_hint(
                    "raise it with SET statement_timeout, or keep a slow SELECT as a materialized view",
                )),
            None => self.interrupt.check(),
        }
    }
}
