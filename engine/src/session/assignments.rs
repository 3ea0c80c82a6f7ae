//! `SET`, `SET LOCAL`, `SET ROLE` and `RESET`.

use viewmill_catalog::Catalog;
use viewmill_catalog::access::UserId;
use viewmill_change::{Code, Result};
use viewmill_sql::Modes;

use super::Session;
use super::settings::{ISOLATION, SWITCH, Settings, choice, word_for};
use crate::query::{Assignment, SessionState};

/// These are the transaction's, or follow from who the user is.
const DERIVED: [&str; 5] = [
    "is_superuser",
    "role",
    "session_authorization",
    "transaction_isolation",
    "transaction_read_only",
];

impl Session {
    /// `settings` after the assignment.
    fn assigned(
        &self,
        settings: &Settings,
        Assignment { name, value, .. }: &Assignment,
    ) -> Result<Settings> {
        let (mut settings, name) = (settings.clone(), name.to_ascii_lowercase());
        match (name.as_str(), value.as_deref()) {
            ("role", Some("none")) => settings.role = None,
            ("role", Some(role)) => settings.role = Some(self.role_called(role)?),
            (_, Some(value)) => settings.set(&name, value)?,
            (_, None) => settings.reset(&name, &self.initial_settings)?,
        }
        Ok(settings)
    }

    /// The user or role that the session may act as. One that does not exist is refused as any other is.
    fn role_called(&self, name: &str) -> Result<UserId> {
        let catalog = self.transaction.view_of(self.shared.current()?)?.catalog.clone();
        let (access, login) = (&catalog.access, self.login_user());
        match access.find(name) {
            Ok(UserId::PUBLIC) => Err(Code::BadOption.error("PUBLIC cannot be set as the role")),
            found if login.is_admin() => found,
            Ok(role) if access.roles(login).contains(&role) => Ok(role),
            _ => Err(catalog.refusal(login, format_args!("the role \"{name}\""))),
        }
    }

    /// Fails if the role that has been set has since been revoked.
    pub(super) fn check_role(&self, catalog: &Catalog) -> Result<()> {
        if self.caller == self.user || catalog.access.roles(self.caller).contains(&self.user) {
            return Ok(());
        }
        Err(catalog
            .refusal(self.caller, format_args!("the role that is set"))
            .with_hint("RESET ROLE"))
    }

    pub(crate) fn assign(&mut self, assignment: &Assignment) -> Result<()> {
        let name = assignment.name.to_ascii_lowercase();
        match (name.as_str(), assignment.value.as_deref()) {
            ("transaction_isolation" | "transaction_read_only", None) => return Ok(()),
            ("transaction_read_only", Some(value)) => {
                return self.set_modes(Modes {
                    read_only: Some(choice(&name, value, &SWITCH)?),
                    isolation: None,
                });
            }
            ("transaction_isolation", Some(value)) => {
                return self.set_modes(Modes {
                    isolation: Some(choice(&name, value, &ISOLATION)?),
                    read_only: None,
                });
            }
            _ => {}
        }
        let settings = self.assigned(&self.settings, assignment)?;
        if assignment.is_local {
            self.lasting_settings.get_or_insert_with(|| self.settings.clone());
        }
        if let Some(lasting) = &mut self.lasting_settings {
            if !assignment.is_local {
                lasting.reset(&name, &settings)?;
            }
            self.transaction.locals.push((name, settings.clone()));
        }
        self.adopt(settings);
        Ok(())
    }

    /// As in PostgreSQL, the role stays.
    pub(crate) fn reset_all(&mut self) {
        if let Some(lasting) = &mut self.lasting_settings {
            *lasting = self.initial_settings.with_role(lasting.role);
        }
        self.transaction
            .locals
            .iter_mut()
            .for_each(|(_, it)| *it = self.initial_settings.with_role(it.role));
        self.adopt(self.initial_settings.with_role(self.settings.role));
    }

    /// Takes back what `SET LOCAL` has done, as far as the transaction no longer has it.
    pub(crate) fn settle_settings(&mut self) {
        let Some(mut settings) = self.lasting_settings.clone() else { return };
        if self.transaction.status == super::Status::Idle {
            self.transaction.locals.clear();
        }
        for (name, holder) in &self.transaction.locals {
            // It has had that value before.
            let _ = settings.reset(name, holder);
        }
        self.lasting_settings.take_if(|_| self.transaction.locals.is_empty());
        self.adopt(settings);
    }

    /// Under a role, policies still name the one who has logged in, unless that is admin.
    pub(crate) fn adopt(&mut self, settings: Settings) {
        let login = self.login_user();
        self.user = settings.role.unwrap_or(login);
        self.caller = if login.is_admin() { self.user } else { login };
        self.search.user = self.user;
        self.search.schemas.clone_from(&settings.search_path);
        self.settings = settings;
    }
}

impl SessionState for Session {
    fn setting(&self, name: &str) -> Result<String> {
        let name_of =
            |user| self.shared.published.durable().catalog.access.name(user).map(String::from);
        match name.to_ascii_lowercase().as_str() {
            "is_superuser" => Ok(word_for(self.user.is_admin(), &SWITCH)),
            "role" => self.settings.role.map_or(Ok("none".into()), name_of),
            "session_authorization" => name_of(self.login_user()),
            "transaction_read_only" => Ok(word_for(self.check_writable().is_err(), &SWITCH)),
            "transaction_isolation" => Ok(word_for(self.isolation(), &ISOLATION)),
            _ => self.settings.get(name),
        }
    }

    fn all_settings(&self) -> Vec<(String, String)> {
        let with_value = |name: &str| Some((name.to_string(), self.setting(name).ok()?));
        let mut all = Vec::from_iter(Settings::names().chain(DERIVED).filter_map(with_value));
        all.sort();
        all
    }

    fn tried(&self, assignment: &Assignment) -> Result<String> {
        let settings = self.assigned(&self.settings, assignment)?;
        Ok(settings
            .get(&assignment.name)
            .unwrap_or_else(|_| assignment.value.clone().unwrap_or_default()))
    }

    fn login_user(&self) -> UserId {
        self.interrupt.login.user
    }

    fn cursors(&self) -> &[String] {
        &self.cursors
    }
}
