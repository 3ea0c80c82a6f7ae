//! Who a client is. A wrong password and an unknown user get the same answer, and after a few
//! failures the attempts on one name from one address take turns, further and further apart.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use viewmill_change::{Code, Error, Result};
use viewmill_engine::{Login, Verifier};

use crate::Context;

const FREE_FAILURES: u32 = 3;
const FIRST_WAIT: Duration = Duration::from_millis(100);
const MAX_WAIT: Duration = Duration::from_secs(5);
/// An attempt whose turn is further off than this is turned away.
const MAX_QUEUE: Duration = Duration::from_secs(15);
/// Failures are forgotten after this long.
const MEMORY: Duration = Duration::from_secs(900);
/// How many names with failures, and how many accepted passwords, are remembered.
const MAX_ENTRIES: usize = 10_000;
const MAX_NAME_CHARS: usize = 257;

#[derive(Default)]
pub(crate) struct Logins {
    /// How many there have been in a row, and the last turn that was given out.
    failures: Mutex<HashMap<(IpAddr, String), (u32, Instant)>>,
    /// HTTP sends the password with each request, and checking one is slow by design.
    accepted: Mutex<HashSet<Vec<u8>>>,
}

pub(crate) fn refusal() -> Error {
    Code::BadPassword
        .error("password authentication failed: the user or the password is missing or wrong")
}

/// One try at logging in, whose turn has come.
pub(crate) struct Attempt<'a> {
    context: &'a Context,
    key: (IpAddr, String),
    login: Option<Login>,
    /// None needs no password.
    pub verifier: Option<Verifier>,
}

impl Context {
    /// It may block while the attempt waits for its turn.
    pub fn attempt(&self, address: IpAddr, name: &str) -> Result<Attempt<'_>> {
        let (key, now) = ((address, name.chars().take(MAX_NAME_CHARS).collect()), Instant::now());
        let mut failures = self.logins.failures.lock();
        let mut wait = Duration::ZERO;
        if let Some((count, turn)) = failures
            .get_mut(&key)
            .filter(|(count, turn)| *count >= FREE_FAILURES && now < *turn + MEMORY)
        {
            wait = turn.saturating_duration_since(now)
                + (FIRST_WAIT * 2u32.pow((*count - FREE_FAILURES).min(8))).min(MAX_WAIT);
            if wait > MAX_QUEUE {
                return Err(Code::TooManyClients
                    .error("too many logins have failed")
                    .with_hint("try again in a few seconds"));
            }
            *turn = now + wait;
        }
        drop(failures);
        std::thread::sleep(wait);
        let (login, verifier) = self.service.login(name);
        Ok(Attempt { context: self, key, login, verifier })
    }
}

impl Attempt<'_> {
    /// Ends it, and logs it under the name of the `port`.
    pub fn finish(self, is_proved: bool, port: &str) -> Result<Login> {
        let ((address, name), service) = (&self.key, &self.context.service);
        let mut failures = self.context.logins.failures.lock();
        if let Some(login) = self.login.clone().filter(|_| is_proved) {
            failures.remove(&self.key);
            self.verifier.iter().for_each(|_| {
                service.log_access(format_args!("login by {name} from {address} over {port}"))
            });
            return Ok(login);
        }
        // What was typed for an unknown name may be a password.
        service.log_access(format_args!(
            "failed login by {} from {address} over {port}",
            if self.login.is_some() { name.as_str() } else { "an unknown user" }
        ));
        let now = Instant::now();
        if failures.len() >= MAX_ENTRIES && !failures.contains_key(&self.key) {
            let least = failures
                .iter()
                .min_by_key(|(_, (count, turn))| (now < *turn + MEMORY, *count))
                .map(|(key, _)| key.clone());
            least.and_then(|key| failures.remove(&key));
        }
        let (count, turn) = failures.entry(self.key).or_insert((0, now));
        (*count, *turn) =
            (if now < *turn + MEMORY { count.saturating_add(1) } else { 1 }, now.max(*turn));
        Err(refusal())
    }

    /// Ends one that came with a password. Only the first of those that succeed with it is logged.
    pub fn finish_with(self, password: &str) -> Result<Login> {
        let (Some(verifier), logins) = (&self.verifier, &self.context.logins) else {
            return self.finish(true, "HTTP");
        };
        let token = verifier.token(password);
        if let Some(login) = self.login.clone().filter(|_| logins.accepted.lock().contains(&token))
        {
            logins.failures.lock().remove(&self.key);
            return Ok(login);
        }
        let (is_proved, mut accepted) = (verifier.accepts(password), logins.accepted.lock());
        if accepted.len() >= MAX_ENTRIES {
            accepted.clear();
        }
        accepted.extend(is_proved.then_some(token));
        drop(accepted);
        self.finish(is_proved, "HTTP")
    }
}
