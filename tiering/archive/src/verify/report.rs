//! What a verification finds.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use sakia_state::OffsetRange;
use sakia_wal::bucket::BucketError;

use crate::error::ArchiveError;

/// After so many objects that the store would not give, it is taken to be away.
const UNREAD_MAX: usize = 32;
const UNREFERENCED_NAMED_MAX: usize = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Sound,
    Damaged,
    /// No damage was found, but something was not read.
    Unknown,
}

#[derive(Debug, Default)]
pub struct Report {
    pub cluster_id: Option<u128>,
    /// With its entry's time.
    pub tip: Option<(Tip, i64)>,
    pub entries: u64,
    pub checkpoints: u64,
    /// In the registry, at the tip.
    pub schemas: usize,
    pub objects: u64,
    pub bytes: u64,
    /// By key.
    pub damage: BTreeMap<String, Damage>,
    pub unread: Vec<String>,
    pub unreferenced_objects: u64,
    pub unreferenced_bytes: u64,
    /// The first few.
    pub unreferenced_keys: Vec<String>,
    pub notes: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Damage {
    pub reason: String,
    pub lost: Vec<Lost>,
    /// What else is lost cannot be known, as it was written nowhere else.
    pub hides_more: bool,
    /// Of a fork: the store in which the damage lies, unless it is its own.
    pub parent: Option<String>,
    /// The names of the pins that need the object.
    pub pins: Vec<String>,
}

/// Offsets of one partition.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lost {
    pub topic: String,
    pub partition: i32,
    pub offsets: OffsetRange,
}

impl Lost {
    /// Takes in `next` if that begins within this, or where this ends.
    pub(crate) fn absorb(&mut self, next: &Lost) -> bool {
        let abuts = (&self.topic, self.partition) == (&next.topic, next.partition)
            && (self.offsets.base..=self.offsets.end).contains(&next.offsets.base);
        self.offsets.end = if abuts { next.offsets.end.max(self.offsets.end) } else { self.offsets.end };
        abuts
    }
}

impl Damage {
    pub(super) fn lose(&mut self, mut lost: Vec<Lost>) {
        lost.append(&mut self.lost);
        lost.sort_by(|a, b| (&a.topic, a.partition, a.offsets.base).cmp(&(&b.topic, b.partition, b.offsets.base)));
        lost.dedup_by(|next, before| before.absorb(next));
        self.lost = lost;
    }
}

impl Report {
    pub fn verdict(&self) -> Verdict {
        match (self.damage.is_empty(), self.unread.is_empty()) {
            (false, _) => Verdict::Damaged,
            (true, false) => Verdict::Unknown,
            (true, true) => Verdict::Sound,
        }
    }

    /// The first reason for a key stands.
    pub(crate) fn damaged(&mut self, key: &str, reason: impl ToString) -> &mut Damage {
        self.damage.entry(key.into()).or_insert_with(|| Damage { reason: reason.to_string(), ..Damage::default() })
    }

    /// Notes a failure as damage, or else as something that was not read.
    pub fn failed(&mut self, error: impl Into<ArchiveError>) {
        match error.into() {
            ArchiveError::Bucket(BucketError::Damaged { key, reason }) => _ = self.damaged(&key, reason),
            ArchiveError::Bucket(BucketError::WalMissing { key, store, found }) => {
                self.damaged(&key, format!("it belongs in the WAL store {store}, where there is {found}")).hides_more =
                    true;
            }
            other => self.unread.push(other.to_string()),
        }
    }

    pub(crate) fn should_give_up(&self) -> bool {
        self.unread.len() >= UNREAD_MAX
    }

    pub(super) fn unreferenced(&mut self, key: String, size: u64) {
        self.unreferenced_objects += 1;
        self.unreferenced_bytes += size;
        if self.unreferenced_keys.len() < UNREFERENCED_NAMED_MAX {
            self.unreferenced_keys.push(key);
        }
    }
}

/// The end of a journal, written `SLOT:HASH:HASH`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tip {
    pub slot: u64,
    /// The first half of the entry's hash.
    pub(super) hash: u128,
    /// The same of its sequencer's takeover entry, which is never deleted (R4). Whoever goes on from a journal that
    /// was cut off must take over, so this shows the cut even after the entry itself has been collected.
    pub(super) takeover_hash: u128,
}

pub(super) fn shortened(hash: &[u8; 32]) -> u128 {
    hash.first_chunk().map_or(0, |half| u128::from_be_bytes(*half))
}

impl fmt::Display for Tip {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{:032x}:{:032x}", self.slot, self.hash, self.takeover_hash)
    }
}

impl FromStr for Tip {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Tip, Self::Err> {
        let hash = |text: &str| u128::from_str_radix(text, 16).ok().filter(|_| text.len() == 32);
        let parse = || {
            let [slot, entry, takeover] = text.trim().split(':').collect::<Vec<_>>()[..] else {
                return None;
            };
            Some(Tip {
                slot: slot.parse().ok().filter(|slot| *slot > 0)?,
                hash: hash(entry)?,
                takeover_hash: hash(takeover)?,
            })
        };
        parse().ok_or("give the whole tip that an earlier `sakia verify` printed, as SLOT:HASH:HASH")
    }
}
