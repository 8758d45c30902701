//! Users and ACLs.

mod acls;
mod users;

use imbl::OrdMap;

pub use self::acls::{Acls, Asker, CLUSTER_NAME, PRINCIPAL_BYTES_MAX, USER_PREFIX};
use crate::draft::Decision;
use crate::proto::{
    Refusal, SecurityCommand, SecurityFact, SecurityRecord, UserChange, Verifier, command, fact, security_command,
    security_fact, security_record,
};
use crate::{ApplyError, Draft, State};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Security {
    /// Each has at least one verifier, in the order of their mechanisms.
    users: OrdMap<String, Vec<Verifier>>,
    acls: Acls,
}

impl Security {
    pub(crate) fn apply(&mut self, fact: &SecurityFact) -> Result<(), ApplyError> {
        match fact.kind.as_ref().ok_or_else(ApplyError::unknown_kind)? {
            security_fact::Kind::AclsCreated(list) => self.acls.0.extend(list.acls.iter().cloned()),
            security_fact::Kind::AclsDeleted(list) => list.acls.iter().for_each(|acl| drop(self.acls.0.remove(acl))),
            security_fact::Kind::UserChanged(change) => self.change_user(change),
        }
        Ok(())
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = SecurityRecord> + Send {
        let users = self.users.iter().map(|(name, verifiers)| {
            security_record::Kind::User(UserChange { name: name.clone(), stored: verifiers.clone(), deleted: vec![] })
        });
        let acls = self.acls.iter().cloned().map(security_record::Kind::Acl);
        users.chain(acls).map(|kind| SecurityRecord { kind: Some(kind) })
    }

    pub(crate) fn restore(&mut self, record: SecurityRecord) -> Result<(), ApplyError> {
        match record.kind.ok_or_else(ApplyError::unknown_kind)? {
            security_record::Kind::Acl(acl) => drop(self.acls.0.insert(acl)),
            security_record::Kind::User(user) => self.change_user(&user),
        }
        Ok(())
    }
}

impl State {
    pub fn acls(&self) -> &Acls {
        &self.security.acls
    }
}

impl From<security_command::Kind> for command::Kind {
    fn from(kind: security_command::Kind) -> Self {
        command::Kind::Security(SecurityCommand { kind: Some(kind) })
    }
}

impl Draft {
    pub(crate) fn decide_security(&mut self, command: &SecurityCommand) -> Decision {
        match command.kind.as_ref().ok_or_else(Refusal::unsupported)? {
            security_command::Kind::CreateAcls(list) => self.create_acls(list),
            security_command::Kind::DeleteAcls(list) => self.delete_acls(list),
            security_command::Kind::ChangeUser(change) => self.change_user(change),
            security_command::Kind::CreateUser(change) => self.create_user(change),
        }
    }

    fn record_security(&mut self, kind: security_fact::Kind) -> Result<(), ApplyError> {
        self.record(fact::Kind::Security(SecurityFact { kind: Some(kind) }))
    }
}
