//! Who may do what: ACLs as Kafka's standard authorizer reads them, what may precede a login, and changes of users.
//!
//! Operations, pattern types and mechanisms are Kafka's numbers.

use crate::iterate::iterate;

const LITERAL: i32 = 3;
const PREFIXED: i32 = 4;

const ALL: i32 = 2;
const READ: i32 = 3;
const WRITE: i32 = 4;
const DELETE: i32 = 6;
const ALTER: i32 = 7;
const DESCRIBE: i32 = 8;
const DESCRIBE_CONFIGS: i32 = 10;
const ALTER_CONFIGS: i32 = 11;

pub const SCRAM_ITERATIONS_MIN: i32 = 4096;
pub const SCRAM_ITERATIONS_MAX: i32 = 16384;
pub const SCRAM_NAME_BYTES_MAX: usize = 256;
pub const SCRAM_SALT_BYTES_MAX: usize = 256;

/// What one ACL says about one request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AclEffect {
    /// It is about something or someone else.
    Silent,
    Allow,
    Deny,
}

/// Whether a request is allowed: a superuser's always, another's if no ACL denies it and some ACL allows it.
pub fn acl_decision(superuser: bool, len: usize, effect_at: impl Fn(usize) -> AclEffect) -> bool {
    if superuser {
        return true;
    }
    let (read, allowed) = iterate(
        (0, false),
        |(index, _): (usize, bool)| index <= len,
        |(index, _)| len - index,
        |(index, allowed)| match if index < len { effect_at(index) } else { AclEffect::Deny } {
            AclEffect::Silent => Some((index + 1, allowed)),
            AclEffect::Allow => Some((index + 1, true)),
            AclEffect::Deny => None,
        },
    );
    allowed && read == len
}

/// Whether an ACL's pattern covers a resource's name. Only a literal `*` is a wildcard.
pub fn acl_resource_match(
    pattern_type: i32,
    pattern_len: usize,
    pattern_at: impl Fn(usize) -> u8,
    name_len: usize,
    name_at: impl Fn(usize) -> u8,
) -> bool {
    let fits = match pattern_type {
        LITERAL if pattern_len == 1 && pattern_at(0) == b'*' => return true,
        LITERAL => pattern_len == name_len,
        PREFIXED => pattern_len <= name_len,
        _ => false,
    };
    let agreed = || {
        iterate(
            0,
            |index: usize| index <= pattern_len,
            |index| pattern_len - index,
            |index| if index < pattern_len && pattern_at(index) == name_at(index) { Some(index + 1) } else { None },
        )
    };
    fits && agreed() == pattern_len
}

#[derive(Debug, Clone, Copy)]
pub struct OperationFacts {
    /// The operation that the ACL names.
    pub stated: i32,
    /// The ACL allows; otherwise it denies.
    pub allows: bool,
    pub asked: i32,
}

/// Whether an ACL is about the operation asked for. Allowing an operation implies allowing to describe its subject;
/// denying one implies nothing.
pub fn acl_operation_match(facts: OperationFacts) -> bool {
    let implied = match facts.stated {
        READ | WRITE | DELETE | ALTER => DESCRIBE,
        ALTER_CONFIGS => DESCRIBE_CONFIGS,
        stated => stated,
    };
    facts.stated == ALL || facts.stated == facts.asked || (facts.allows && implied == facts.asked)
}

/// How far a connection is with SASL.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LoginPhase {
    /// Its listener has no SASL.
    NotNeeded,
    AwaitingHandshake,
    /// A mechanism is chosen, for the first login or a later one.
    Exchanging,
    LoggedIn,
    Failed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RequestKind {
    ApiVersions,
    SaslHandshake,
    SaslAuthenticate,
    Other,
}

#[derive(Debug, Clone, Copy)]
pub struct AdmissionFacts {
    pub phase: LoginPhase,
    pub request: RequestKind,
    /// How long ago the last login was, and for how long it holds.
    pub age_ms: u64,
    pub lifetime_ms: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AuthAdmission {
    Serve,
    /// Answer ILLEGAL_SASL_STATE, and change nothing.
    IllegalState,
    Close,
}

/// Whether a request may be served at this point of a connection. A login that has run out can only be renewed.
pub fn request_auth_admission(facts: AdmissionFacts) -> AuthAdmission {
    use {LoginPhase::*, RequestKind::*};
    match (facts.phase, facts.request) {
        (NotNeeded, ApiVersions | Other) => AuthAdmission::Serve,
        (NotNeeded, _) => AuthAdmission::IllegalState,
        (AwaitingHandshake, ApiVersions | SaslHandshake) => AuthAdmission::Serve,
        (Exchanging, SaslAuthenticate) | (LoggedIn, SaslHandshake) => AuthAdmission::Serve,
        (LoggedIn, _) if facts.age_ms >= facts.lifetime_ms => AuthAdmission::Close,
        (LoggedIn, SaslAuthenticate) => AuthAdmission::IllegalState,
        (LoggedIn, _) => AuthAdmission::Serve,
        _ => AuthAdmission::Close,
    }
}

/// One change of one of a user's credentials.
#[derive(Debug, Clone, Copy)]
pub struct AlterationFacts {
    pub name_bytes: usize,
    /// 1 for SCRAM-SHA-256 and 2 for SCRAM-SHA-512.
    pub mechanism: i32,
    /// The request changes this credential twice, or both stores and deletes credentials of this user.
    pub repeated: bool,
    pub exists: bool,
    /// Otherwise it stores one, which the fields below describe.
    pub deletes: bool,
    pub iterations: i32,
    pub salt_bytes: usize,
    pub key_bytes: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ScramAlteration {
    Store,
    Delete,
    BadName,
    UnknownMechanism,
    Repeated,
    NotFound,
    BadIterations,
    BadSaltOrKey,
}

/// What AlterUserScramCredentials does with one change.
pub fn scram_alteration_decision(facts: AlterationFacts) -> ScramAlteration {
    let digest_bytes = match facts.mechanism {
        _ if facts.name_bytes == 0 || facts.name_bytes > SCRAM_NAME_BYTES_MAX => return ScramAlteration::BadName,
        1 => 32,
        2 => 64,
        _ => return ScramAlteration::UnknownMechanism,
    };
    if facts.repeated {
        ScramAlteration::Repeated
    } else if facts.deletes {
        if facts.exists { ScramAlteration::Delete } else { ScramAlteration::NotFound }
    } else if facts.iterations < SCRAM_ITERATIONS_MIN || facts.iterations > SCRAM_ITERATIONS_MAX {
        ScramAlteration::BadIterations
    } else if facts.salt_bytes == 0 || facts.salt_bytes > SCRAM_SALT_BYTES_MAX || facts.key_bytes != digest_bytes {
        ScramAlteration::BadSaltOrKey
    } else {
        ScramAlteration::Store
    }
}
