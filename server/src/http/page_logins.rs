//! The dashboard's logins. Each is known by a random token in a cookie, and is kept only in memory.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::uri::Authority;
use axum::http::{HeaderMap, header};
use parking_lot::Mutex;
use viewmill_engine::Login;

/// A login ends when no window has used it for so long.
const IDLE_TIME: Duration = Duration::from_secs(12 * 3600);
/// Past this many for one user, the one that has gone unused longest ends.
const MAX_LOGINS_PER_USER: usize = 1000;

#[derive(Default)]
pub(crate) struct PageLogins(Mutex<HashMap<String, Arc<PageLogin>>>);

pub(super) struct PageLogin {
    /// It ends at a logout, and when the user or the viewer gets another password.
    pub login: Login,
    /// The login of whoever has given a password, which is admin's while admin views as another user.
    pub proved: Login,
    last_used: Mutex<Instant>,
}

impl PageLogin {
    pub fn touch(&self) {
        *self.last_used.lock() = Instant::now();
    }

    fn is_valid(&self) -> bool {
        if self.last_used.lock().elapsed() > IDLE_TIME {
            self.login.end("the login has expired");
        }
        self.login.check().is_ok()
    }
}

/// A token that cannot be guessed.
pub(super) fn new_token() -> String {
    format!("{:032x}{:032x}", rand::random::<u128>(), rand::random::<u128>())
}

/// A browser sends a host's cookies to all its ports, so two servers on one host need different names.
pub(super) fn cookie_name(headers: &HeaderMap) -> String {
    let host = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    match host.and_then(|host| host.port_u16()) {
        Some(port) => format!("viewmill_{port}"),
        None => "viewmill".into(),
    }
}

impl PageLogins {
    /// The login whose token the request has, if it still holds.
    pub(super) fn find(&self, headers: &HeaderMap) -> Option<Arc<PageLogin>> {
        let lines = headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok());
        let mut cookies =
            lines.flat_map(|line| line.split(';')).filter_map(|it| it.split_once('='));
        let name = cookie_name(headers);
        let (_, token) = cookies.find(|(other, _)| other.trim() == name)?;
        let page = self.0.lock().get(token).filter(|page| page.is_valid())?.clone();
        page.touch();
        Some(page)
    }

    /// Adds a login as the user of `shown`, and returns it with its token.
    pub(super) fn add(&self, proved: Login, shown: &Login) -> (String, Arc<PageLogin>) {
        let login = shown.derived(Some(&proved));
        let page = Arc::new(PageLogin { login, proved, last_used: Mutex::new(Instant::now()) });
        let mut all = self.0.lock();
        all.retain(|_, other| other.is_valid());
        let own = || all.values().filter(|other| other.proved.user == page.proved.user);
        if own().count() >= MAX_LOGINS_PER_USER
            && let Some(oldest) = own().min_by_key(|other| *other.last_used.lock())
        {
            oldest.login.end("this user has too many logins");
        }
        let token = new_token();
        all.insert(token.clone(), page.clone());
        (token, page)
    }
}
