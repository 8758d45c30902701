//! The signature of an audit object, and the check of the chain that must come before it.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use sakia_kernels::audit::{AuditAdmission, AuditFacts, audit_checkpoint_admission};
use sakia_state::proto::AuditTip;
use sakia_state::signing::{PublicKey, SigningKey, halves, is_signed};

use super::{Journal, Link};
use crate::bucket::BucketError;
use crate::bucket::frame::{Flaw, Opened, sha256};
use crate::proto::AuditBody;

const DOMAIN: &[u8] = b"sakia audit object 1\0";

/// An object by its number and its hash, which stands for the whole chain up to it. As text it is `NUMBER:HASH`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TipName {
    pub number: u64,
    pub hash: [u8; 32],
}

impl From<&AuditTip> for TipName {
    fn from(tip: &AuditTip) -> Self {
        TipName { number: tip.objects, hash: tip.hash[..].try_into().unwrap_or_default() }
    }
}

impl Display for TipName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.number, hex::encode(self.hash))
    }
}

impl FromStr for TipName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |(number, hash): (&str, &str)| {
            let number = number.parse().ok().filter(|number| *number > 0)?;
            Some(TipName { number, hash: hex::decode(hash).ok()?.try_into().ok()? })
        };
        text.trim().split_once(':').and_then(parse).ok_or("write a tip as `sakia audit` prints it: NUMBER:HASH")
    }
}

/// What a broker signs with, and what it signs on top of.
#[derive(Debug, Clone)]
pub struct AuditSigner {
    pub key: Arc<SigningKey>,
    /// Beside its own key.
    pub trusted: Vec<PublicKey>,
    pub accepted: Option<TipName>,
    /// An object that is known to have a trusted signature, and so need not be read again.
    pub checked: Option<TipName>,
}

/// Leave to sign the object after one tip.
pub struct AuditSeal {
    key: Arc<SigningKey>,
    unvouched: (u64, u64),
    /// The object back to which the chain was checked.
    pub anchor: TipName,
    /// The chain is empty or ends in a trusted signature, so nothing had to be accepted.
    pub is_routine: bool,
}

impl AuditSigner {
    fn trusts(&self, link: &Link) -> bool {
        link.body.signer == self.key.public()[..] || link.is_signed_by(&self.trusted)
    }

    /// Checks the chain that ends in `tip`. Gives leave to sign the next object, or else why not.
    ///
    /// `last_foreign_event` is the last in that object that this process did not itself decide, if there is one.
    pub async fn admit(
        &mut self,
        journal: &Journal,
        tip: &AuditTip,
        last_foreign_event: Option<u64>,
    ) -> Result<Result<AuditSeal, String>, BucketError> {
        let named = |name: TipName| (name.number, halves(&name.hash));
        let mut reached = tip.clone();
        let mut flaw = None;
        loop {
            let name = TipName::from(&reached);
            let is_checked = self.checked == Some(name);
            let link = if is_checked || name.number == 0 { None } else { journal.read_named(&reached).await? };
            let is_trusted = is_checked || link.as_ref().is_some_and(|link| self.trusts(link));
            if is_trusted {
                self.checked = Some(name);
            }
            let flaw = flaw.get_or_insert_with(|| match &link {
                None => "is missing or altered".into(),
                Some(link) if link.body.signer.is_empty() => "is not signed".into(),
                Some(link) => format!("is signed by the untrusted key {}", hex::encode(&link.body.signer)),
            });
            let admission = audit_checkpoint_admission(AuditFacts {
                newest: tip.objects,
                reached: named(name),
                reached_events: reached.events,
                is_trusted,
                accepted: self.accepted.map(named),
                last_foreign_event: last_foreign_event.unwrap_or(tip.events),
            });
            match (admission, link) {
                (AuditAdmission::Sign { unvouched_after, unvouched_through }, _) => {
                    return Ok(Ok(AuditSeal {
                        key: Arc::clone(&self.key),
                        unvouched: (unvouched_after, unvouched_through),
                        anchor: name,
                        is_routine: reached == *tip && (is_trusted || tip.objects == 0),
                    }));
                }
                (AuditAdmission::LookBack, Some(link)) => reached = link.previous,
                _ => {
                    let stale = self.accepted.map_or("", |_| ", and --audit-accept-tip is spent or of another chain");
                    return Ok(Err(format!("its newest object, number {}, {flaw}{stale}", tip.objects)));
                }
            }
        }
    }
}

impl AuditSeal {
    pub(super) fn sign(&self, cluster_id: u128, body: &mut AuditBody) {
        body.signer = self.key.public().to_vec().into();
        if self.unvouched.0 < self.unvouched.1 {
            (body.unvouched_after, body.unvouched_through) = self.unvouched;
        }
        body.signature = self.key.sign(DOMAIN, &message(cluster_id, body)).into();
    }
}

/// `body` has no signature yet. Only the previous hash varies in length, so the parts cannot be mistaken.
fn message(cluster_id: u128, body: &AuditBody) -> Vec<u8> {
    let last_event = body.events.last().map_or(0, |event| event.sequence);
    let numbers = [body.number.to_be_bytes(), last_event.to_be_bytes()].concat();
    [&cluster_id.to_be_bytes()[..], &numbers, &body.previous_hash, &sha256(&body.encode_to_vec())].concat()
}

/// The body of an audit object that is unsigned, or is well signed by the key that it names. Anyone can make a key.
pub fn read_audit_body(opened: &Opened) -> Result<AuditBody, Flaw> {
    let mut body: AuditBody = opened.body()?;
    let signature: Bytes = std::mem::take(&mut body.signature);
    let is_unsigned = signature.is_empty() && body.signer.is_empty();
    if !is_unsigned && !is_signed(&body.signer, DOMAIN, &message(opened.cluster_id()?, &body), &signature) {
        return Err("its signature is not of this content in this cluster".into());
    }
    Ok(AuditBody { signature, ..body })
}
