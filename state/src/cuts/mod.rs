//! Cuts: named moments of the cluster. The journal is one order, so a cut holds no effect without its cause.

mod decide;

use std::sync::Arc;

use imbl::OrdMap;
use sakia_kernels::cut::{CutFacts, CutReach, cut_classification};

use crate::audit::{Details, change, details};
use crate::limits::Usage;
use crate::proto::cut_fact::Kind;
use crate::proto::{Code, Cut, CutDefinition, CutFact, CutName, Refusal, record};
use crate::subject::{Apply, Describe, InCopy, Restore, Subject};
use crate::{ApplyError, Slot, State, TopicId};

const CUTS_MAX: usize = 1000;
const PARTITIONS_MAX: usize = 2_000_000;
const DEFINITIONS_MAX: usize = 100;
const NAME_BYTES_MAX: usize = 128;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Cuts {
    /// By name and epoch.
    taken: OrdMap<(String, u64), Arc<Cut>>,
    definitions: OrdMap<String, Arc<CutDefinition>>,
    /// The last epoch of each name that is still in use and whose newest cut was deleted. It is not given out again.
    deleted_epochs: OrdMap<String, u64>,
}

impl Cuts {
    fn newest_epoch(&self, name: &str) -> u64 {
        let newest = self.taken.get_prev(&(name.to_owned(), u64::MAX));
        newest.filter(|(key, _)| key.0 == name).map_or(0, |(key, _)| key.1)
    }

    fn last_epoch(&self, name: &str) -> u64 {
        self.deleted_epochs.get(name).copied().unwrap_or_else(|| self.newest_epoch(name))
    }

    pub(crate) fn usage(&self) -> [Usage; 3] {
        [
            Usage::new("cuts", self.taken.len(), CUTS_MAX),
            Usage::new("cut-partitions", self.taken.values().map(|cut| cut.partitions()).sum(), PARTITIONS_MAX),
            Usage::new("cut-definitions", self.definitions.len(), DEFINITIONS_MAX),
        ]
    }
}

impl CutName {
    /// Reads `NAME` or `NAME@EPOCH`.
    pub fn parse(text: &str) -> Result<CutName, Refusal> {
        let (name, epoch) = match text.split_once('@') {
            Some((name, epoch)) => (name, epoch.parse().ok().filter(|epoch| *epoch > 0)),
            None => (text, Some(0)),
        };
        check_name(name)?;
        let epoch = epoch.ok_or_else(|| Refusal::new(Code::InvalidRequest, "a cut's epoch is a number from 1 on"))?;
        Ok(CutName { name: name.into(), epoch })
    }

    pub fn includes(&self, name: &str, epoch: u64) -> bool {
        self.name == name && [0, epoch].contains(&self.epoch)
    }

    pub fn unknown(&self) -> Refusal {
        let epoch = if self.epoch == 0 { String::new() } else { format!("@{}", self.epoch) };
        Refusal::new(Code::ResourceNotFound, format!("there is no cut {}{epoch}; see: sakia cut list", self.name))
    }
}

fn check_name(name: &str) -> Result<(), Refusal> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if !(1..=NAME_BYTES_MAX).contains(&name.len()) || !name.bytes().all(is_legal) {
        let rule = format!("a cut's name has 1 to {NAME_BYTES_MAX} of a-z, A-Z, 0-9, '.', '_' and '-'");
        return Err(Refusal::new(Code::InvalidRequest, rule));
    }
    Ok(())
}

impl Cut {
    /// `NAME@EPOCH`.
    pub fn full_name(&self) -> String {
        format!("{}@{}", self.name, self.epoch)
    }

    /// It has the slot too, since a name's epochs begin again once it has no cut and no definition.
    pub fn pin_name(&self) -> String {
        format!("cut-{}-{}", self.full_name(), self.slot)
    }

    /// The name, the epoch and the slot of the cut that a pin is for.
    pub fn of_pin(pin_name: &str) -> Option<Cut> {
        let (full_name, slot) = pin_name.strip_prefix("cut-")?.rsplit_once('-')?;
        let CutName { name, epoch } = CutName::parse(full_name).ok()?;
        Some(Cut { name, epoch, slot: slot.parse().ok()?, ..Cut::default() })
    }

    pub fn partitions(&self) -> usize {
        self.topics.iter().map(|topic| topic.ends.len()).sum()
    }

    /// `has_pin` says whether the floor has the pin of that name.
    pub fn reach(&self, floor: Slot, has_pin: bool) -> CutReach {
        cut_classification(CutFacts { slot: self.slot, floor_slot: floor.0, has_pin })
    }
}

impl State {
    /// By name and epoch.
    pub fn cuts(&self) -> impl DoubleEndedIterator<Item = &Cut> + Send {
        self.cuts.taken.values().map(Arc::as_ref)
    }

    /// Oldest first.
    pub fn cuts_named(&self, CutName { name, epoch }: &CutName) -> impl DoubleEndedIterator<Item = &Cut> + use<'_> {
        let last = if *epoch == 0 { u64::MAX } else { *epoch };
        self.cuts.taken.range((name.clone(), *epoch)..=(name.clone(), last)).map(|(_, cut)| cut.as_ref())
    }

    pub fn cut_definitions(&self) -> impl Iterator<Item = &CutDefinition> + Send {
        self.cuts.definitions.values().map(Arc::as_ref)
    }
}

impl Apply for CutFact {
    const AUDIT: Describe<Self> = Some(|fact, _, _| match &fact.kind {
        Some(Kind::Taken(cut)) => {
            let topics = cut.topics.len();
            change(
                "cut.take",
                &cut.full_name(),
                details([("entry", &cut.slot), ("topics", &topics), ("pin", &cut.pin)]),
            )
        }
        Some(Kind::Defined(CutDefinition { name, every_ms, keep, topics, pin })) => change(
            "cut.define",
            name,
            details([("every_ms", every_ms), ("keep", keep), ("topics", &topics.join(",")), ("pin", pin)]),
        ),
        Some(Kind::Deleted(CutName { name, epoch })) => {
            change("cut.delete", &format!("{name}@{epoch}"), Details::new())
        }
        None => Vec::new(),
    });

    fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        let cuts = &mut state.cuts;
        let kind = self.kind.as_ref().ok_or_else(ApplyError::unknown_kind)?;
        let (name, last_epoch) = match kind {
            Kind::Taken(Cut { name, .. }) | Kind::Defined(CutDefinition { name, .. }) => (name, cuts.last_epoch(name)),
            Kind::Deleted(CutName { name, epoch }) => (name, cuts.last_epoch(name).max(*epoch)),
        };
        let Cuts { taken, definitions, .. } = cuts;
        match kind {
            Kind::Taken(cut) => drop(taken.insert((cut.name.clone(), cut.epoch), Arc::new(cut.clone()))),
            Kind::Defined(ended) if ended.every_ms == 0 => drop(definitions.remove(&ended.name)),
            Kind::Defined(new) => drop(definitions.insert(new.name.clone(), Arc::new(new.clone()))),
            Kind::Deleted(cut) => drop(taken.remove(&(cut.name.clone(), cut.epoch))),
        }
        let newest_epoch = cuts.newest_epoch(name);
        if last_epoch > newest_epoch && (newest_epoch > 0 || cuts.definitions.contains_key(name)) {
            cuts.deleted_epochs.insert(name.clone(), last_epoch);
        } else {
            cuts.deleted_epochs.remove(name);
        }
        Ok(())
    }
}

impl Subject for Cuts {
    fn records(state: &State) -> impl Iterator<Item = record::Kind> + Send {
        let kinds = state.cuts().cloned().map(Kind::Taken).chain(state.cut_definitions().cloned().map(Kind::Defined));
        let deleted = state.cuts.deleted_epochs.iter().map(|(name, &epoch)| CutName { name: name.clone(), epoch });
        kinds.chain(deleted.map(Kind::Deleted)).map(|kind| record::Kind::Cut(CutFact { kind: Some(kind) }))
    }

    /// A cut is how a deleted topic comes back.
    fn forget_topic(&mut self, _: TopicId) {}
}

impl Restore for CutFact {
    /// A copy has none of its source's history.
    const IN_COPY: InCopy<Self> =
        InCopy::Changed(|fact, _, _| Some(fact).filter(|it| matches!(it.kind, Some(Kind::Defined(_)))));

    fn restore(self, state: &mut State) -> Result<(), ApplyError> {
        self.apply(state)
    }
}
