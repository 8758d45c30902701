//! The segments that the extents inside pages keep alive, in far less room than a list of them.
//!
//! A process numbers the segments that will die together consecutively. So those that lie wholly in pages form a few
//! long runs of numbers, however many they are.

use imbl::{OrdMap, OrdSet};

use crate::proto::{ObjectName, PagedInSegment, PagedRecord, PagedRun, PagedSegment};

const ROWS_PER_RECORD: usize = 1024;

/// For this long the state names a segment of which the last paged extent was paged in.
pub const PAGED_IN_NAMED_MS: i64 = 3600 * 1000;

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Paged {
    /// The segments of which only a part lies in pages.
    parts: OrdMap<ObjectName, PagedSegment>,
    /// The others. From a process's nonce and the first counter of a run, to its last counter.
    runs: OrdMap<(u64, u64), u64>,
    /// By time. A run has no births, so without these a collector could not spell the key of a segment that left its
    /// run and died between two floors.
    paged_in: OrdSet<(i64, ObjectName)>,
}

impl Paged {
    /// How many bytes of the segment lie in pages; `u64::MAX` for all.
    pub(super) fn bytes(&self, name: ObjectName) -> u64 {
        self.parts.get(&name).map(|part| part.bytes).or_else(|| self.run_of(name).map(|_| u64::MAX)).unwrap_or(0)
    }

    pub(super) fn whole_count(&self) -> u64 {
        self.runs
            .iter()
            .map(|((_, first), last)| last.saturating_sub(*first).saturating_add(1))
            .fold(0, u64::saturating_add)
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = &PagedSegment> {
        self.parts.values()
    }

    pub(super) fn paged_in_since(&self, time_ms: i64) -> impl Iterator<Item = ObjectName> {
        self.paged_in.range((time_ms, ObjectName::default())..).map(|(_, name)| *name)
    }

    /// The first and last counters of the run that has the name.
    fn run_of(&self, ObjectName { nonce, counter, .. }: ObjectName) -> Option<(u64, u64)> {
        let (&(owner, first), &last) = self.runs.get_prev(&(nonce, counter))?;
        (owner == nonce && counter <= last).then_some((first, last))
    }

    pub(super) fn add(&mut self, name: ObjectName, segment_length: u64, bytes: u64) {
        let bytes = self.parts.remove(&name).map_or(0, |part| part.bytes).saturating_add(bytes);
        if bytes != segment_length || self.run_of(name).is_some() {
            self.parts.insert(name, PagedSegment { segment: Some(name), segment_length, bytes });
            return;
        }
        let before = name.counter.checked_sub(1).and_then(|counter| self.run_of(ObjectName { counter, ..name }));
        let after = name.counter.checked_add(1).and_then(|counter| self.runs.remove(&(name.nonce, counter)));
        self.runs.insert((name.nonce, before.map_or(name.counter, |(first, _)| first)), after.unwrap_or(name.counter));
    }

    /// `None` if so many of its bytes do not lie in pages.
    pub(super) fn take(&mut self, name: ObjectName, segment_length: u64, bytes: u64, now_ms: i64) -> Option<()> {
        let held = match self.parts.remove(&name) {
            Some(part) => part.bytes,
            None => self.split_run(name).map(|()| segment_length)?,
        };
        match held.checked_sub(bytes)? {
            0 => _ = self.paged_in.insert((now_ms, name)),
            bytes => _ = self.parts.insert(name, PagedSegment { segment: Some(name), segment_length, bytes }),
        }
        while self.paged_in.get_min().is_some_and(|(time_ms, _)| now_ms.saturating_sub(*time_ms) > PAGED_IN_NAMED_MS) {
            self.paged_in.remove_min();
        }
        Some(())
    }

    fn split_run(&mut self, name: ObjectName) -> Option<()> {
        let (first, last) = self.run_of(name)?;
        self.runs.remove(&(name.nonce, first));
        self.runs.extend((first < name.counter).then(|| ((name.nonce, first), name.counter - 1)));
        self.runs.extend((name.counter < last).then(|| ((name.nonce, name.counter + 1), last)));
        Some(())
    }

    pub(super) fn records(&self) -> impl Iterator<Item = PagedRecord> + Send {
        let runs = self.runs.iter().map(|(&(nonce, first), &last)| PagedRun { nonce, first, last });
        let paged_in = self.paged_in.iter().map(|&(time_ms, name)| PagedInSegment { segment: Some(name), time_ms });
        (chunks(runs).map(|runs| PagedRecord { runs, ..PagedRecord::default() }))
            .chain(chunks(self.parts().copied()).map(|parts| PagedRecord { parts, ..PagedRecord::default() }))
            .chain(chunks(paged_in).map(|paged_in| PagedRecord { paged_in, ..PagedRecord::default() }))
    }

    pub(super) fn restore(&mut self, record: PagedRecord) {
        self.runs.extend(record.runs.iter().map(|run| ((run.nonce, run.first), run.last)));
        self.parts.extend(record.parts.iter().map(|part| (part.segment.unwrap_or_default(), *part)));
        self.paged_in.extend(record.paged_in.iter().map(|it| (it.time_ms, it.segment.unwrap_or_default())));
    }
}

fn chunks<T>(mut rows: impl Iterator<Item = T>) -> impl Iterator<Item = Vec<T>> {
    std::iter::from_fn(move || Some(rows.by_ref().take(ROWS_PER_RECORD).collect()).filter(|it: &Vec<T>| !it.is_empty()))
}
