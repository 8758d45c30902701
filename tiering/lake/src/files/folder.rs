//! The names of a topic's files and marks, and how a file joins its chain.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use sakia_archive::ArchiveError;
use sakia_store::{Created, Part, Scope};

use super::footer::{Chain, Deferred, Footer};
use crate::exported::Missed;
use crate::parquet::{footer_length, read_note};
use crate::target::{Target, contended, folder_of, unreadable};

const FOOTER_GUESS_BYTES: u64 = 64 << 10;
const FOOTER_BYTES_MAX: usize = 16 << 20;

/// One chain, in the folder of its partition.
#[derive(Debug, Clone)]
pub(super) struct Place {
    pub topic: Arc<str>,
    pub chain: Chain,
}

#[derive(Debug, Clone, Copy)]
enum Name {
    File(i64),
    /// Where the next file starts. It saves reading a footer, and lets the files be taken away.
    Next(i64),
    Missed(i64, i64),
}

/// What the listing of a topic's folder shows.
#[derive(Default)]
pub(super) struct Survey {
    pub next: BTreeMap<Chain, i64>,
    /// The start of a chain's last file, if no mark lies beyond it.
    pub unmarked: BTreeMap<Chain, i64>,
    pub missed: BTreeSet<Missed>,
}

impl Place {
    /// A folder called `partition` would override the column's type in DuckDB, and clash with it in pyarrow.
    fn key(&self, name: Name) -> String {
        let chain = self.chain.deferred.map(|it| format!("-{}-{:020}", it.producer_id, it.end_offset));
        let chain = chain.unwrap_or_default();
        let name = match name {
            Name::File(start) => format!("{start:020}{chain}.parquet"),
            Name::Next(start) => format!("_next-{start:020}{chain}"),
            Name::Missed(first, end) => format!("_missed-{first:020}-{end:020}"),
        };
        format!("{}/part={}/{name}", folder_of(&self.topic), self.chain.partition)
    }

    /// The inverse of [`Place::key`].
    fn parse(topic: &Arc<str>, key: &str) -> Option<(Chain, Name)> {
        let (partition, name) = key.split_once("/part=")?.1.split_once('/')?;
        let words: Vec<_> = name.trim_end_matches(".parquet").split('-').collect();
        let (name, rest) = match &words[..] {
            ["_missed", first, end, rest @ ..] => (Name::Missed(first.parse().ok()?, end.parse().ok()?), rest),
            ["_next", start, rest @ ..] => (Name::Next(start.parse().ok()?), rest),
            [start, rest @ ..] => (Name::File(start.parse().ok()?), rest),
            [] => return None,
        };
        let deferred = match rest {
            [producer, end] => Some(Deferred { producer_id: producer.parse().ok()?, end_offset: end.parse().ok()? }),
            _ => None,
        };
        let place = Place { topic: Arc::clone(topic), chain: Chain { partition: partition.parse().ok()?, deferred } };
        (place.key(name) == key).then_some((place.chain, name))
    }
}

impl Target {
    pub(super) async fn survey(&self, topic: &Arc<str>) -> Result<Survey, ArchiveError> {
        let mut survey = Survey::default();
        let mut listing = self.list(Scope::folder(&folder_of(topic)));
        while let Some(key) = listing.try_next().await? {
            let Some((chain, name)) = Place::parse(topic, &key) else { continue };
            let (greatest, start) = match name {
                Name::File(start) => (&mut survey.unmarked, start),
                Name::Next(start) => (&mut survey.next, start),
                Name::Missed(first_offset, end_offset) => {
                    survey.missed.insert(Missed { partition: chain.partition, first_offset, end_offset });
                    continue;
                }
            };
            greatest.entry(chain).and_modify(|known| *known = start.max(*known)).or_insert(start);
        }
        survey.unmarked.retain(|chain, start| survey.next.get(chain).is_none_or(|next| next <= start));
        survey.next.extend(&survey.unmarked);
        Ok(survey)
    }

    /// Offers a file, and gives the footers of those that the chain then has from its start on.
    pub(super) async fn commit(&self, place: &Place, footer: Footer, file: Bytes) -> Result<Vec<Footer>, ArchiveError> {
        let key = place.key(Name::File(footer.start_offset));
        if self.create(&key, file).await? == Created::Stored {
            self.mark(place, &footer).await?;
            return Ok(vec![footer]);
        }
        let footers = self.follow(place, footer.start_offset).await?;
        if footers.is_empty() { Err(contended(&key)) } else { Ok(footers) }
    }

    /// Reads and marks the chain of files from an offset on, whose writer may have died before it marked them.
    pub(super) async fn follow(&self, place: &Place, mut start: i64) -> Result<Vec<Footer>, ArchiveError> {
        let mut footers = Vec::new();
        while let Some(footer) = self.footer(place, start).await? {
            self.mark(place, &footer).await?;
            start = footer.end_offset;
            footers.push(footer);
        }
        Ok(footers)
    }

    async fn footer(&self, place: &Place, start: i64) -> Result<Option<Footer>, ArchiveError> {
        let key = place.key(Name::File(start));
        let mut tail = self.get(&key, Part::Suffix(FOOTER_GUESS_BYTES)).await?;
        if let Some(guess) = &tail
            && let Some(length) = footer_length(guess).filter(|it| (guess.len() + 1..FOOTER_BYTES_MAX).contains(it))
        {
            tail = self.get(&key, Part::Suffix(length as u64)).await?;
        }
        let is_sound = |footer: &Footer| footer.start_offset == start && start < footer.end_offset;
        let read = |tail: &[u8]| serde_json::from_str(&read_note(tail)?).ok();
        tail.map(|tail| read(&tail).filter(is_sound).ok_or_else(|| unreadable(&key))).transpose()
    }

    /// What was missed or deferred is stored before anyone can go past the file, so no crash hides it.
    async fn mark(&self, place: &Place, footer: &Footer) -> Result<(), ArchiveError> {
        if let Some(missed) = footer.missed(place.chain.partition) {
            self.create(&place.key(Name::Missed(missed.first_offset, missed.end_offset)), Bytes::new()).await?;
        }
        for (chain, start) in footer.deferred_chains(place.chain.partition) {
            self.create(&Place { chain, ..place.clone() }.key(Name::Next(start)), Bytes::new()).await?;
        }
        self.create(&place.key(Name::Next(footer.end_offset)), Bytes::new()).await?;
        if footer.start_offset > 0 {
            // Only the greatest mark counts, so an export needs no right to delete.
            let passed = [place.key(Name::Next(footer.start_offset))];
            let _ = self.delete(&passed).await;
        }
        Ok(())
    }
}
