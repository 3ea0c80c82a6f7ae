//! The statement that this thread is computing for. Kernels are plain functions, which run deep
//! inside DataFusion's operators, so this is how they learn that they are to stop, and how they reach
//! the server's sessions.
//!
//! A view's workers compute for no statement. There, nothing is watched and there is no session.

use std::cell::{Cell, OnceCell};
use std::ptr;
use std::time::{Duration, Instant};

use viewmill_change::{Code, Error, RelationId, Result};

/// How long a statement computes before its watch is asked again.
pub const WATCH_INTERVAL: Duration = Duration::from_millis(5);
/// How many cheap steps a loop takes between two looks at the clock.
pub(crate) const MAX_UNWATCHED_ITEMS: usize = 8192;

/// A statement may take less than this at once however little memory is left.
pub const SMALL_BYTES: usize = 16 << 20;

/// Fails unless the memory limit leaves room for so many more bytes.
pub type Room<'a> = &'a dyn Fn(usize) -> Result<()>;

/// The sessions of a server, as one of them sees them.
pub trait Backends {
    /// The number of the session that runs the statement.
    fn own_pid(&self) -> i32;

    /// Signals the session `pid`, and says whether there is one. It fails if that is not allowed.
    fn signal(&self, pid: i32, signal: Signal) -> Result<bool>;

    /// So many numbers of a `SERIAL` or identity column, which no session is given again.
    fn next_numbers(&self, table: RelationId, column: usize, count: usize) -> Result<Vec<i64>>;

    /// The value of a function that tells of the catalog or the session. All values are text here.
    fn look_up(&self, function: &str, arguments: &[Option<&str>]) -> Result<Option<String>>;
}

/// What one session can do to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// Ends the statement that it is running.
    Cancel,
    /// Ends the session.
    Terminate,
}

struct Statement<'a> {
    watch: &'a dyn Fn() -> Result<()>,
    room: Room<'a>,
    backends: Option<&'a dyn Backends>,
    last_asked: Cell<Instant>,
    failure: OnceCell<Error>,
}

impl Statement<'_> {
    /// Asks the watch, unless it has failed already or was asked less than `interval` ago.
    fn check(&self, interval: Duration) -> Result<()> {
        if let Some(failure) = self.failure.get() {
            return Err(failure.clone());
        }
        let now = Instant::now();
        if now - self.last_asked.get() < interval {
            return Ok(());
        }
        self.last_asked.set(now);
        (self.watch)().map_err(|error| self.failure.get_or_init(|| error).clone())
    }
}

thread_local! {
    /// Null, or the address of the `Statement` of a call of `watched` that has not returned.
    static CURRENT: Cell<*const ()> = const { Cell::new(ptr::null()) };
}

/// Puts an earlier value back in `CURRENT` when it is dropped, as it also is by a panic.
struct Restore(*const ());

impl Drop for Restore {
    fn drop(&mut self) {
        CURRENT.set(self.0);
    }
}

/// Runs `work` for a statement. Once `watch` or `room` fails, its error is the result, whatever `work` gives.
pub fn watched<T>(
    watch: &dyn Fn() -> Result<()>,
    room: Room,
    backends: Option<&dyn Backends>,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let last_asked = Cell::new(Instant::now());
    let statement = Statement { watch, room, backends, last_asked, failure: OnceCell::new() };
    let outcome = {
        let _restore = Restore(CURRENT.replace(ptr::from_ref(&statement).cast()));
        work()
    };
    statement.failure.into_inner().map_or(outcome, Err)
}

/// Shows `look` the current statement. Meanwhile there is none, so a watch is never asked from
/// within itself.
fn with_statement<T>(look: impl FnOnce(&Statement) -> T) -> Option<T> {
    let address = CURRENT.get().cast::<Statement>();
    // SAFETY: only `watched` stores an address, that of its own local, and it takes that back before
    // the local goes. So that call is still below this one on this thread. `look` must accept any
    // lifetimes, and so cannot keep a reference.
    let statement = unsafe { address.as_ref() }?;
    let _restore = Restore(CURRENT.replace(ptr::null()));
    Some(look(statement))
}

/// Fails if the statement is to stop. It costs a reading of the clock, so a loop calls it once for
/// many rows.
pub fn check_watch() -> Result<()> {
    with_statement(|statement| statement.check(WATCH_INTERVAL)).unwrap_or(Ok(()))
}

/// Likewise, however lately the watch was asked.
pub(crate) fn check_watch_now() -> Result<()> {
    with_statement(|statement| statement.check(Duration::ZERO)).unwrap_or(Ok(()))
}

/// Whether a loop that has no way to fail is to give up. It may then give any value, as [`watched`]
/// returns the watch's error in the place of the result.
pub(crate) fn is_stopped() -> bool {
    check_watch().is_err()
}

/// `items`, which end early once the statement is to stop. As with [`is_stopped`], what is made of
/// them is then never shown.
pub(crate) fn until_stopped<T>(items: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
    let goes_on =
        |(at, _): &(usize, T)| !(at + 1).is_multiple_of(MAX_UNWATCHED_ITEMS) || !is_stopped();
    items.into_iter().enumerate().take_while(goes_on).map(|(_, item)| item)
}

/// Fails, and so ends the statement, unless it may take so many more bytes. A view's workers always may.
#[inline]
pub fn make_room(bytes: usize) -> Result<()> {
    let ask = |statement: &Statement| {
        (statement.room)(bytes).map_err(|error| statement.failure.get_or_init(|| error).clone())
    };
    if bytes < SMALL_BYTES { Ok(()) } else { with_statement(ask).unwrap_or(Ok(())) }
}

/// Has `ask` use the sessions of the statement's server.
pub(crate) fn with_backends<T>(ask: impl FnOnce(&dyn Backends) -> Result<T>) -> Result<T> {
    with_statement(|statement| statement.backends.map(ask)).flatten().unwrap_or_else(|| {
        Err(Code::Unsupported.error("a function of the session cannot be used here"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cancelled() -> Result<()> {
        Err(Code::Cancelled.error("cancelled"))
    }

    #[test]
    fn a_failed_watch_is_the_result_although_the_work_goes_on() {
        let outcome = watched(&cancelled, &|_| Ok(()), None, || {
            while !is_stopped() {}
            Ok(())
        });
        assert!(outcome.unwrap_err().is(Code::Cancelled));
    }

    #[test]
    fn a_statement_ends_with_its_work_even_in_a_panic() {
        let outcome = watched(&|| Ok(()), &|_| Ok(()), None, || {
            let inner =
                Error::catch::<()>(|| watched(&cancelled, &|_| Ok(()), None, || panic!("a fault")));
            assert!(inner.is_err());
            check_watch_now()
        });
        assert!(outcome.is_ok());
        assert!(CURRENT.get().is_null());
    }
}
