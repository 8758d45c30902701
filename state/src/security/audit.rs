//! What a change of users or ACLs says in the audit trail. Each field is picked by name, so no secret can come along.

use crate::State;
use crate::audit::{change, details};
use crate::proto::{Acl, AuditEvent, ScramMechanism, SecurityFact, security_fact};

pub(super) fn describe(fact: &SecurityFact, before: &State) -> Vec<AuditEvent> {
    use security_fact::Kind;
    let each = |action, acls: &[Acl]| acls.iter().flat_map(|acl| of_acl(action, acl)).collect();
    match &fact.kind {
        Some(Kind::AclsCreated(list)) => each("acl.create", &list.acls),
        Some(Kind::AclsDeleted(list)) => each("acl.delete", &list.acls),
        Some(Kind::UserChanged(user)) => {
            let name = |mechanism| if mechanism == ScramMechanism::Sha256 { "SCRAM-SHA-256" } else { "SCRAM-SHA-512" };
            let stored = user.stored.iter().map(|it| (it.mechanism(), format!("set, {} iterations", it.iterations)));
            let deleted = user.deleted().map(|mechanism| (mechanism, "deleted".into()));
            let action = match before.verifiers(&user.name).len() {
                0 => "user.create",
                all if all == user.deleted.len() => "user.delete",
                _ => "user.change",
            };
            change(action, &user.name, stored.chain(deleted).map(|(it, what)| (name(it).into(), what)).collect())
        }
        None => Vec::new(),
    }
}

fn of_acl(action: &str, acl: &Acl) -> Vec<AuditEvent> {
    fn word(name: &str, prefix: &str) -> String {
        name.trim_start_matches(prefix).to_ascii_lowercase().replace('_', "-")
    }
    let grant = details([
        ("principal", &acl.principal),
        ("host", &acl.host),
        ("permission", &word(acl.permission().as_str_name(), "PERMISSION_")),
        ("operation", &word(acl.operation().as_str_name(), "ACL_OPERATION_")),
        ("resource_type", &word(acl.resource_type().as_str_name(), "RESOURCE_TYPE_")),
        ("pattern", &word(acl.pattern_type().as_str_name(), "PATTERN_TYPE_")),
    ]);
    change(action, &acl.resource_name, grant)
}
