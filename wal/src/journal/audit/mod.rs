//! The chain under `audit/`. Each object names the hash of the one before it, and the journal names the newest, so
//! none can be changed, removed or added unnoticed. Nothing deletes them. Against whoever can write the journal too,
//! `signing` signs the objects and `check` tests the signatures.

mod check;
mod signing;

use std::time::Duration;

use futures::{StreamExt, stream};
use prost::Message;
use sakia_state::proto::{AuditEvent, AuditTip};
use sakia_state::signing::PublicKey;
use sakia_state::{Audit, Slot};

pub use self::signing::{AuditSeal, AuditSigner, TipName, read_audit_body};
use super::Journal;
use crate::bucket::BucketError;
use crate::bucket::frame::Kind;
use crate::bucket::keys::{self, Key};
use crate::proto::AuditBody;
use sakia_store::Part;

const OBJECT_BYTES_MAX: usize = 4 << 20;
const READS_AT_ONCE: usize = 16;
/// A tip that is wrong by billions must not take for ever to check.
const DAMAGE_MAX: usize = 10_000;
const PUT_TIMEOUT: Duration = Duration::from_secs(30);

/// An object of the chain that is missing, or is not what was stored.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AuditDamage {
    pub key: String,
    pub reason: String,
}

/// An object that is sound by itself.
struct Link {
    body: AuditBody,
    tip: AuditTip,
    /// The tip that it was written after.
    previous: AuditTip,
}

impl Link {
    fn is_signed_by(&self, keys: &[PublicKey]) -> bool {
        keys.iter().any(|key| self.body.signer == key[..])
    }

    /// Whether it is the next object after `audit`'s tip, as far as `audit` knows the events.
    fn continues(&self, audit: &Audit) -> bool {
        self.previous == *audit.tip() && self.body.events.iter().zip(audit.waiting()).all(|(ours, its)| ours == its)
    }
}

/// The oldest waiting events, as many as fill an object.
pub fn next_audit_events(audit: &Audit) -> impl Iterator<Item = &AuditEvent> + Send {
    let mut bytes = 0;
    audit.waiting().take_while(move |event| {
        let room = bytes < OBJECT_BYTES_MAX;
        bytes += event.encoded_len();
        room
    })
}

const NOT_THE_NEXT: &str = "it does not hold the changes that the journal has next";

impl Journal {
    /// Stores the oldest waiting events as the chain's next object. Gives the tip to record in the journal, and whether
    /// the object is the one that was offered.
    ///
    /// An earlier attempt or another sequencer may have stored that object, with other events or another signature or
    /// none. It then stands. If it has more events than `audit` there is no tip, as those cannot be checked yet.
    pub async fn extend_audit(
        &self,
        audit: &Audit,
        seal: Option<&AuditSeal>,
    ) -> Result<Option<(AuditTip, bool)>, BucketError> {
        let number = audit.tip().objects.saturating_add(1);
        let events = next_audit_events(audit).cloned().collect();
        let previous_hash = audit.tip().hash.clone().into();
        let mut body = AuditBody { number, previous_hash, events, ..AuditBody::default() };
        if let Some(seal) = seal {
            seal.sign(self.bucket.cluster_id(), &mut body);
        }
        let key = keys::audit(number);
        self.bucket.put_within(&key, &[self.bucket.seal(Vec::new(), Kind::Audit, &body)], PUT_TIMEOUT).await?;
        match self.read_link(number).await? {
            Some(link) if link.continues(audit) => {
                Ok((link.tip.events <= audit.last_sequence()).then_some((link.tip, link.body == body)))
            }
            Some(_) => Err(BucketError::damaged(&key, NOT_THE_NEXT)),
            None => Err(BucketError::damaged(&key, "it is missing")),
        }
    }

    /// Whether the object that `tip` names has a signature, by any key.
    pub async fn is_audit_signed(&self, tip: &AuditTip) -> Result<bool, BucketError> {
        Ok(self.read_named(tip).await?.is_some_and(|link| !link.body.signer.is_empty()))
    }

    /// Reads the whole chain, gives what is wrong with it, and shows `seen` the events of every sound object, newest
    /// first.
    ///
    /// With no `audit`, as when the journal is lost, the newest object in a listing is taken on trust.
    pub async fn read_audit(
        &self,
        audit: Option<&Audit>,
        mut seen: impl FnMut(AuditEvent),
    ) -> Result<Vec<AuditDamage>, BucketError> {
        self.walk_audit(audit, |link, _| link.body.events.into_iter().rev().for_each(&mut seen)).await
    }

    /// Shows `seen` every sound object, and whether the next one or the journal holds its hash.
    async fn walk_audit(
        &self,
        audit: Option<&Audit>,
        mut seen: impl FnMut(Link, bool),
    ) -> Result<Vec<AuditDamage>, BucketError> {
        let mut damage = Vec::new();
        let newest = match audit {
            Some(audit) => {
                damage.extend(self.check_beyond_tip(audit).await?);
                audit.tip().objects
            }
            None => self.newest_listed().await?,
        };
        let mut expected = audit.map(|audit| audit.tip().clone());
        let reads = (1..=newest).rev().map(|number| async move { (number, self.read_link(number).await) });
        let mut reads = stream::iter(reads).buffered(READS_AT_ONCE);
        while let Some((number, read)) = reads.next().await.filter(|_| damage.len() < DAMAGE_MAX) {
            let named = expected.take();
            let reason = match read {
                Ok(Some(link)) if named.as_ref().is_none_or(|named| *named == link.tip) => {
                    expected = Some(link.previous.clone());
                    seen(link, named.is_some());
                    continue;
                }
                Ok(Some(_)) => "it is not the object whose hash the chain holds".into(),
                Ok(None) => "it is missing".into(),
                Err(BucketError::Damaged { reason, .. }) => reason,
                Err(error) => return Err(error),
            };
            damage.push(AuditDamage { key: keys::audit(number), reason });
        }
        damage.reverse();
        Ok(damage)
    }

    /// The events of the entries after `slot`, newest first. It reads no more of the chain than holds those.
    pub async fn audit_after(&self, audit: &Audit, slot: Slot) -> Result<Vec<AuditEvent>, BucketError> {
        let mut events: Vec<AuditEvent> = audit.waiting().cloned().collect();
        events.reverse();
        for number in (1..=audit.tip().objects).rev() {
            if events.last().is_some_and(|oldest| oldest.slot <= slot.0) {
                break;
            }
            let link = self.read_link(number).await?;
            let link = link.ok_or_else(|| BucketError::damaged(&keys::audit(number), "it is missing"))?;
            events.extend(link.body.events.into_iter().rev());
        }
        events.retain(|event| event.slot > slot.0);
        Ok(events)
    }

    /// The next object may be stored and not yet recorded. Anything else under its key would stop the chain.
    async fn check_beyond_tip(&self, audit: &Audit) -> Result<Option<AuditDamage>, BucketError> {
        let number = audit.tip().objects.saturating_add(1);
        let reason = match self.read_link(number).await {
            Ok(link) if link.as_ref().is_none_or(|link| link.continues(audit)) => return Ok(None),
            Ok(_) => NOT_THE_NEXT.into(),
            Err(BucketError::Damaged { reason, .. }) => reason,
            Err(error) => return Err(error),
        };
        Ok(Some(AuditDamage { key: keys::audit(number), reason }))
    }

    async fn newest_listed(&self) -> Result<u64, BucketError> {
        let listed = self.bucket.list(keys::AUDIT).await?;
        let number = |key: &str| if let Some(Key::Audit(number)) = Key::parse(key) { number } else { 0 };
        Ok(listed.iter().map(|object| number(&object.key)).max().unwrap_or(0))
    }

    /// The object that `tip` names, unless it is missing, damaged or another.
    async fn read_named(&self, tip: &AuditTip) -> Result<Option<Link>, BucketError> {
        match self.read_link(tip.objects).await {
            Err(BucketError::Damaged { .. }) => Ok(None),
            read => Ok(read?.filter(|link| link.tip == *tip)),
        }
    }

    async fn read_link(&self, number: u64) -> Result<Option<Link>, BucketError> {
        let key = keys::audit(number);
        let Some(object) = self.bucket.get(&key, Part::Whole).await? else { return Ok(None) };
        let read = self.bucket.unseal(&object, Kind::Audit).and_then(|opened| {
            opened.payload(&object)?;
            let body = read_audit_body(&opened)?;
            let before = body.events.first().and_then(|event| event.sequence.checked_sub(1));
            let before = before.ok_or("it holds no events")?;
            let previous =
                AuditTip { objects: number.saturating_sub(1), hash: body.previous_hash.to_vec(), events: before };
            let in_order = body.events.windows(2).all(|two| two[1].sequence.checked_sub(1) == Some(two[0].sequence));
            if body.number != number || number == 0 || !in_order || (number == 1 && previous != AuditTip::default()) {
                return Err("it is not the object that its key names".into());
            }
            let events = before + body.events.len() as u64;
            Ok(Link { tip: AuditTip { objects: number, hash: opened.hash().into(), events }, previous, body })
        });
        read.map(Some).map_err(|flaw| flaw.at(&key))
    }
}
