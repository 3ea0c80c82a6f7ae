//! Checks a change to users, roles or policies against what there is, and works it out.

use std::collections::BTreeSet;

use viewmill_change::{Code, RelationId, Result};

use super::{Access, Change, Principal, UserId};

const MAX_NAME_CHARS: usize = 256;

impl Access {
    /// One that can be altered or dropped.
    pub fn own(&self, name: &str) -> Result<(UserId, Principal)> {
        match self.find(name)? {
            UserId::ADMIN | UserId::PUBLIC => Err(Code::WrongKind
                .error(format!("\"{name}\" is built in, and cannot be changed or granted"))),
            id => Ok((id, self.principals[&id].clone())),
        }
    }

    pub fn check_free(&self, name: &str) -> Result<()> {
        // HTTP's Basic authentication ends a name at its first colon.
        if name.is_empty()
            || name.chars().count() > MAX_NAME_CHARS
            || name.contains(|letter: char| letter == ':' || letter.is_control())
        {
            return Err(Code::Syntax.error(format!(
                "a name must have 1 to {MAX_NAME_CHARS} characters, and no colon"
            )));
        }
        self.names.get(name).map_or(Ok(()), |_| {
            Err(Code::DuplicateObject.error(format!("user or role \"{name}\" already exists")))
        })
    }

    pub fn membership(
        &self,
        roles: &[String],
        members: &[String],
        is_given: bool,
    ) -> Result<Vec<Change>> {
        let role = |name: &String| match self.own(name)? {
            (id, Principal { verifier: None, .. }) => Ok(id),
            _ => Err(Code::WrongKind
                .error(format!("\"{name}\" is a user, and only a role can be granted"))),
        };
        let roles = roles.iter().map(role).collect::<Result<BTreeSet<_>>>()?;
        let member = |name: &String| {
            let id = self.find(name)?;
            if is_given && roles.iter().any(|role| self.roles(*role).contains(&id)) {
                return Err(
                    Code::BadGrant.error(format!("\"{name}\" would become a member of itself"))
                );
            }
            let old = &self.principals[&id];
            Ok(Change::Principal(
                id,
                Some(Principal {
                    roles: if is_given { &old.roles | &roles } else { &old.roles - &roles },
                    ..old.clone()
                }),
            ))
        };
        members.iter().map(member).collect()
    }

    pub fn drop_policies(
        &self,
        id: RelationId,
        name: Option<&String>,
        is_mask: bool,
        if_exists: bool,
    ) -> Result<Vec<Change>> {
        let all =
            Vec::from_iter(self.policies_on(id).map(|(key, _)| key).filter(|key| key.1 == is_mask));
        let dropped = Vec::from_iter(
            all.iter()
                .filter(|key| name.is_none_or(|name| key.2 == *name))
                .map(|key| Change::Policy((*key).clone(), None)),
        );
        match name {
            Some(name) if dropped.is_empty() && !if_exists => {
                Err(Code::UndefinedObject.error(format!("policy \"{name}\" does not exist")).suggesting(name, all.iter().map(|key| &key.2)))
            }
            Some(name) if !is_mask && all.len() == 1 && !dropped.is_empty() => Err(Code::HasDependants
                .error(format!("\"{name}\" is the last row access policy, and without it every reader would see every row"))
                .with_hint("if that is meant, use DROP ALL ROW ACCESS POLICIES ON the table")),
            _ => Ok(dropped),
        }
    }
}
