//! Checking the chain against what the bucket cannot give: the keys that may sign it, and a tip that was kept elsewhere.

use std::ops::RangeInclusive;

use sakia_state::Audit;
use sakia_state::proto::AuditEvent;
use sakia_state::signing::PublicKey;

use super::{AuditDamage, Journal, TipName};
use crate::bucket::{BucketError, keys};

/// A run of objects that no trusted signature covers.
struct Uncovered {
    numbers: RangeInclusive<u64>,
    /// Of the newest; empty if it is unsigned.
    signer: String,
}

impl From<Uncovered> for AuditDamage {
    fn from(Uncovered { numbers, signer }: Uncovered) -> Self {
        let (first, last) = numbers.into_inner();
        let what =
            if signer.is_empty() { "not signed".into() } else { format!("signed by the untrusted key {signer}") };
        let which = if first == last { "it".into() } else { format!("objects {first} to {last}") };
        AuditDamage { key: keys::audit(last), reason: format!("it is {what}, and no trusted signature covers {which}") }
    }
}

impl Journal {
    /// As [`Journal::read_audit`], and `seen` is told whether a signature by a `trusted` key vouches for each event.
    ///
    /// Gives the damage, and then where the chain is not as `trusted`, if there are any, and `expected` demand.
    pub async fn check_audit(
        &self,
        audit: Option<&Audit>,
        trusted: &[PublicKey],
        expected: Option<TipName>,
        mut seen: impl FnMut(AuditEvent, bool),
    ) -> Result<(Vec<AuditDamage>, Vec<AuditDamage>), BucketError> {
        let mut is_covered = false;
        let mut unvouched = Vec::new();
        let mut uncovered: Vec<Uncovered> = Vec::new();
        let mut found = None;
        let mut newest = audit.map_or(0, |audit| audit.tip().objects);
        let damage = self.walk_audit(audit, |link, is_linked| {
            let number = link.tip.objects;
            newest = newest.max(number);
            if expected.is_some_and(|expected| expected.number == number) {
                found = Some(TipName::from(&link.tip));
            }
            is_covered = (is_covered && is_linked) || link.is_signed_by(trusted);
            match uncovered.last_mut() {
                _ if is_covered || trusted.is_empty() => {}
                Some(run) if *run.numbers.start() == number + 1 => run.numbers = number..=*run.numbers.end(),
                _ => uncovered.push(Uncovered { numbers: number..=number, signer: hex::encode(&link.body.signer) }),
            }
            unvouched.extend(is_covered.then_some((link.body.unvouched_after, link.body.unvouched_through)));
            for event in link.body.events.into_iter().rev() {
                unvouched.retain(|(after, _)| *after < event.sequence);
                let is_vouched = is_covered && unvouched.iter().all(|(_, through)| *through < event.sequence);
                seen(event, is_vouched);
            }
        });
        let damage = damage.await?;
        let mut doubts: Vec<AuditDamage> = uncovered.into_iter().rev().map(Into::into).collect();
        if newest == 0 && !trusted.is_empty() {
            let reason = "it is missing, so nothing is signed: the cluster is very new, or its chain was removed";
            doubts.push(AuditDamage { key: keys::audit(1), reason: reason.into() });
        }
        if let Some(expected) = expected.filter(|expected| found != Some(*expected)) {
            let reason = match found {
                Some(_) => "it is not the expected tip: the chain was rewritten, or is another cluster's".into(),
                None if newest < expected.number => format!("it is the expected tip, and the chain ends at {newest}"),
                None => "it is the expected tip, and the chain does not hold it whole".into(),
            };
            doubts.push(AuditDamage { key: keys::audit(expected.number), reason });
        }
        Ok((damage, doubts))
    }

    /// The events after the one numbered `sequence`, oldest first. It reads only the objects that hold some of them.
    pub async fn audit_since(&self, audit: &Audit, sequence: u64) -> Result<Vec<AuditEvent>, BucketError> {
        let mut parts = vec![audit.waiting_after(sequence).map(|event| AuditEvent::clone(event)).collect()];
        let mut reached = audit.tip().clone();
        while reached.events > sequence {
            let gone = || BucketError::damaged(&keys::audit(reached.objects), "it is missing or altered");
            let link = self.read_named(&reached).await?.ok_or_else(gone)?;
            parts.push(link.body.events);
            reached = link.previous;
        }
        Ok(parts.into_iter().rev().flatten().filter(|event| event.sequence > sequence).collect())
    }
}
