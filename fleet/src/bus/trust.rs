//! Which samples an observer can prove to be a member's, and recent. It is told the time and does no I/O.
//!
//! The root is the broker that the observer was told to connect to, whose listener's id names its key. That broker
//! vouches for the keys in its bucket. Each signer then answers a random challenge with the time on its own clock,
//! which dates its samples with no wall clock. So a sample that is played again later proves nothing.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use ring::rand::{SystemRandom, generate};

use super::seal::{Exposure, PublicKey, Seal};
use super::{Sample, Via};
use crate::keys::{self, Class, Parsed};
use crate::registry;
use crate::report::documents::Attestation;

/// Often enough that two clocks do not drift apart.
const CHALLENGE_INTERVAL: Duration = Duration::from_secs(10);
/// While a signer is heard that has not answered.
const CHALLENGE_INTERVAL_MIN: Duration = Duration::from_millis(500);
const CHALLENGES_OPEN_MAX: usize = 8;
/// A signer, and each key that it has used, is forgotten this long after it was last heard of. No sample lasts as long.
const FORGET_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Trust {
    /// The id of the listener whose owner is believed.
    root: Option<String>,
    signers: BTreeMap<PublicKey, Signer>,
    /// Each with the time before which nobody knew it.
    challenges: VecDeque<(String, Instant)>,
    needs_challenge: bool,
}

struct Signer {
    vouched_at: Instant,
    /// A moment, and a time that the signer's clock had not yet passed then.
    clock: Option<(Instant, u64)>,
    /// The signer's time in the newest sample of each key, and when that came.
    newest: BTreeMap<String, (u64, Instant)>,
}

impl Trust {
    /// With no `root`, only the signers that are known already can vouch for others.
    pub fn connected(&mut self, root: Option<String>) {
        self.root = root.filter(|id| Exposure::is_claimed(id));
        self.challenges.clear();
        self.signers.values_mut().for_each(|signer| signer.newest.clear());
    }

    /// A challenge to send to every broker, if one is due.
    pub fn challenge(&mut self, now: Instant) -> Option<String> {
        let interval = if self.needs_challenge { CHALLENGE_INTERVAL_MIN } else { CHALLENGE_INTERVAL };
        // At a router no answer could be believed, and a large fleet's answers are long.
        let is_useless = self.root.is_none() && self.signers.is_empty();
        if is_useless || self.challenges.back().is_some_and(|(_, asked_at)| now - *asked_at < interval) {
            return None;
        }
        let challenge = hex::encode(generate::<[u8; 16]>(&SystemRandom::new()).ok()?.expose());
        if self.challenges.len() == CHALLENGES_OPEN_MAX {
            self.challenges.pop_front();
        }
        self.challenges.push_back((challenge.clone(), now));
        self.needs_challenge = false;
        Some(challenge)
    }

    /// Marks a sample that cannot be proved. An answer to a challenge, and a member's sample that is out of date, end here.
    pub fn check(&mut self, base: &str, sample: Sample, seal: Option<Seal>, now: Instant) -> Option<Sample> {
        let Parsed::Ours { class, subject, .. } = keys::parse(base, &sample.key) else { return Some(sample) };
        let is_sound = |seal: &Seal| seal.covers(&sample.key, (!sample.delete).then_some(&sample.bytes[..]));
        if sample.via == Via::Token {
            return Some(sample);
        }
        if class == Class::Rpc && subject != registry::BUNDLE {
            let open = self.challenges.iter().find(|(asked, _)| Some(&**asked) == registry::challenge_in(subject));
            let Some(&(_, asked_at)) = open else { return Some(sample) };
            self.attested(asked_at, &seal.filter(is_sound)?, &sample.bytes, now);
            return None;
        }
        let dated = seal.as_ref().and_then(|seal| {
            let signer = self.signers.get_mut(&seal.signer)?;
            Some((seal, signer.clock?, &mut signer.newest))
        });
        self.needs_challenge |= seal.is_some() && dated.is_none();
        let Some((seal, (asked_at, answered_us), newest)) = dated.filter(|(seal, ..)| is_sound(seal)) else {
            return Some(Sample { is_unproven: true, ..sample });
        };
        let signer_now = Duration::from_micros(answered_us) + (now - asked_at);
        let age = signer_now.saturating_sub(Duration::from_micros(seal.time_us));
        if age >= registry::find(class, subject).unwrap_or(&registry::HEALTH).ttl {
            // The signer's clock may have stood still, as it does in a machine that is suspended.
            self.needs_challenge = true;
            return None;
        }
        if newest.get(&sample.key).is_some_and(|(time_us, _)| seal.time_us <= *time_us) {
            return None;
        }
        newest.insert(sample.key.clone(), (seal.time_us, now));
        Some(sample)
    }

    fn attested(&mut self, asked_at: Instant, seal: &Seal, payload: &[u8], now: Instant) -> Option<()> {
        let is_root = self.root.as_deref().is_some_and(|root| seal.is_by_owner_of(root));
        if !is_root && !self.signers.contains_key(&seal.signer) {
            return None;
        }
        let attestation: Attestation = serde_json::from_slice(payload).ok()?;
        let members = attestation.members.iter().filter_map(|key| hex::decode(key).ok()?.try_into().ok());
        for key in members.chain([seal.signer]) {
            let unheard = Signer { vouched_at: now, clock: None, newest: BTreeMap::new() };
            self.signers.entry(key).or_insert(unheard).vouched_at = now;
        }
        self.signers.retain(|_, signer| now - signer.vouched_at < FORGET_AFTER);
        let signer = self.signers.get_mut(&seal.signer)?;
        signer.clock = signer.clock.max(Some((asked_at, seal.time_us)));
        signer.newest.retain(|_, (_, heard_at)| now - *heard_at < FORGET_AFTER);
        Some(())
    }
}
