//! ACLs, and finding the few of them that bear on a request.

use std::collections::BTreeSet;
use std::net::IpAddr;

use imbl::OrdSet;
use sakia_kernels::authz::{AclEffect, OperationFacts, acl_decision, acl_operation_match, acl_resource_match};

use crate::Draft;
use crate::check_topic_name;
use crate::draft::{DONE, Decision};
use crate::proto::{Acl, AclList, AclOperation, Code, PatternType, Permission, Refusal, ResourceType, security_fact};

/// The one name of the cluster as a resource.
pub const CLUSTER_NAME: &str = "kafka-cluster";
pub const USER_PREFIX: &str = "User:";
pub const PRINCIPAL_BYTES_MAX: usize = 1024;
const EVERYONE: &str = "User:*";
const WILDCARD: &str = "*";
const NAME_BYTES_MAX: usize = 1024;
pub(super) const ACLS_MAX: usize = 100_000;

/// Sorted by principal, then type of resource, then name.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Acls(pub(super) OrdSet<Acl>);

/// Who wants something.
#[derive(Debug, Clone, Copy)]
pub struct Asker<'a> {
    pub principal: &'a str,
    pub host: &'a str,
    pub superuser: bool,
}

impl Acls {
    pub fn iter(&self) -> impl Iterator<Item = &Acl> {
        self.0.iter()
    }

    pub fn of_principal<'a>(&'a self, principal: &'a str) -> impl Iterator<Item = &'a Acl> {
        let first = Acl { principal: principal.into(), ..Acl::default() };
        self.0.range(first..).take_while(move |acl| acl.principal == principal)
    }

    /// True only if the two are equal, and found without comparing them.
    pub fn is_clone_of(&self, other: &Acls) -> bool {
        self.0.ptr_eq(&other.0)
    }

    pub fn allow(&self, asker: Asker<'_>, operation: AclOperation, resource_type: ResourceType, name: &str) -> bool {
        let mut candidates = Vec::new();
        for principal in [asker.principal, EVERYONE].into_iter().filter(|_| !asker.superuser) {
            self.gather(principal, resource_type, name, &mut candidates);
            self.gather(principal, resource_type, WILDCARD, &mut candidates);
        }
        acl_decision(asker.superuser, candidates.len(), |index| candidates[index].effect(asker.host, operation, name))
    }

    /// Whether there is any name for which [`Acls::allow`] would be true.
    pub fn allow_some(&self, asker: Asker<'_>, operation: AclOperation, resource_type: ResourceType) -> bool {
        let own = [asker.principal, EVERYONE].into_iter().flat_map(|principal| self.of_principal(principal));
        let mut grants =
            own.filter(|acl| acl.resource_type() == resource_type && acl.permission() == Permission::Allow);
        // No ACL holds a NUL, so a name that ends in one is denied only if all that begin like it are.
        let witness = |acl: &Acl| match acl.pattern_type() {
            PatternType::Prefixed => format!("{}\0", acl.resource_name),
            _ if acl.resource_name == WILDCARD => "\0".to_owned(),
            _ => acl.resource_name.clone(),
        };
        asker.superuser || grants.any(|acl| self.allow(asker, operation, resource_type, &witness(acl)))
    }

    /// Adds the ACLs whose resource name is a prefix of `name`. It goes backwards from there, and jumps over the rest.
    fn gather<'a>(&'a self, principal: &str, resource_type: ResourceType, name: &str, found: &mut Vec<&'a Acl>) {
        let mut prefix = &name[..name.floor_char_boundary(NAME_BYTES_MAX)];
        while !prefix.is_empty() {
            let last = Acl {
                principal: principal.into(),
                resource_type: resource_type.into(),
                resource_name: prefix.into(),
                pattern_type: i32::MAX,
                ..Acl::default()
            };
            let is_own = |acl: &&Acl| acl.principal == principal && acl.resource_type() == resource_type;
            let mut common = 0;
            for acl in self.0.range(..=last).rev().take_while(is_own) {
                if !prefix.starts_with(&acl.resource_name) {
                    common = prefix.bytes().zip(acl.resource_name.bytes()).take_while(|(a, b)| a == b).count();
                    break;
                }
                found.push(acl);
            }
            prefix = &prefix[..prefix.floor_char_boundary(common)];
        }
    }
}

impl Acl {
    /// Whether its pattern covers a resource of its type with this name.
    pub fn covers(&self, name: &str) -> bool {
        let pattern = self.resource_name.as_bytes();
        let name = name.as_bytes();
        acl_resource_match(self.pattern_type, pattern.len(), |index| pattern[index], name.len(), |index| name[index])
    }

    pub(crate) fn effect(&self, host: &str, operation: AclOperation, name: &str) -> AclEffect {
        let allows = self.permission() == Permission::Allow;
        let applies = acl_operation_match(OperationFacts { stated: self.operation, allows, asked: operation.into() })
            && self.covers(name)
            && (self.host == WILDCARD || address(&self.host).is_some_and(|stated| address(host) == Some(stated)));
        match (applies, allows) {
            (false, _) => AclEffect::Silent,
            (true, true) => AclEffect::Allow,
            (true, false) => AclEffect::Deny,
        }
    }

    /// Refuses an ACL that could never match, since a denial that does nothing is worse than none.
    pub fn check(&self) -> Result<(), Refusal> {
        let is_text = |text: &str, bytes_max| (1..=bytes_max).contains(&text.len()) && !text.contains('\0');
        let is_user = self.principal.strip_prefix(USER_PREFIX).is_some_and(|name| !name.is_empty());
        let names_topics = match self.pattern_type() {
            // A prefix may be `.`, which no whole name is.
            PatternType::Prefixed if self.resource_name.bytes().all(|byte| byte == b'.') => true,
            _ => self.resource_name == WILDCARD || check_topic_name(&self.resource_name).is_ok(),
        };
        let faults = [
            (self.resource_type() < ResourceType::Topic, "an ACL needs one known type of resource"),
            (self.pattern_type() < PatternType::Literal, "an ACL's pattern type is LITERAL or PREFIXED"),
            (self.operation() < AclOperation::All, "an ACL needs one known operation, or ALL"),
            (self.permission() < Permission::Deny, "an ACL's permission is ALLOW or DENY"),
            (!is_text(&self.resource_name, NAME_BYTES_MAX), "a resource's name has 1 to 1024 bytes, and no NUL"),
            (
                self.resource_type() == ResourceType::Cluster && self.resource_name != CLUSTER_NAME,
                "the cluster's name as a resource is kafka-cluster",
            ),
            (
                self.resource_type() == ResourceType::Topic && !names_topics,
                "an ACL names one topic or prefix, of up to 249 of a-z, A-Z, 0-9, '.', '_' and '-', or * for all",
            ),
            (
                !is_user || !is_text(&self.principal, PRINCIPAL_BYTES_MAX),
                "a principal is User:NAME or User:*, of at most 1024 bytes",
            ),
            (self.host != WILDCARD && address(&self.host).is_none(), "a host is one IP address, or * for all"),
        ];
        faults.into_iter().find(|(found, _)| *found).map_or(Ok(()), |it| Err(Refusal::new(Code::InvalidRequest, it.1)))
    }
}

/// An IPv6 address has many spellings, and a socket for both families shows an IPv4 client as one.
fn address(host: &str) -> Option<IpAddr> {
    host.parse::<IpAddr>().ok().map(|address| address.to_canonical())
}

impl Draft {
    pub(crate) fn create_acls(&mut self, list: &AclList) -> Decision {
        list.acls.iter().try_for_each(Acl::check)?;
        let acls = self.among(list, false);
        if self.state.acls().0.len() + acls.len() > ACLS_MAX {
            return Err(Refusal::new(Code::PolicyViolation, format!("a cluster has at most {ACLS_MAX} ACLs")).into());
        }
        if !acls.is_empty() {
            self.record_security(security_fact::Kind::AclsCreated(AclList { acls }))?;
        }
        DONE
    }

    pub(crate) fn delete_acls(&mut self, list: &AclList) -> Decision {
        let acls = self.among(list, true);
        if !acls.is_empty() {
            self.record_security(security_fact::Kind::AclsDeleted(AclList { acls }))?;
        }
        DONE
    }

    /// Those of the list that the state has, or lacks, each once.
    fn among(&self, list: &AclList, present: bool) -> Vec<Acl> {
        let chosen: BTreeSet<&Acl> =
            list.acls.iter().filter(|acl| self.state.acls().0.contains(*acl) == present).collect();
        chosen.into_iter().cloned().collect()
    }
}
