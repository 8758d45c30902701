//! What the members of the share group were given, and what they were told of their acknowledgements.
//!
//! A reply can be late, and a broker can end a session unnoticed. So a member counts as a record's holder only in
//! hindsight: until it sent a request that was answered in the same session.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sakia_state::proto::acknowledgement::Kind as Ack;

use super::Place;
use crate::run::{Check, Run};

pub(crate) const SHARE_GROUP: &str = "queue";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Item {
    pub place: Place,
    pub offset: i64,
}

impl std::fmt::Display for Item {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} at {}", self.place, self.offset)
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Moment {
    /// Orders the beginnings and ends of requests.
    tick: u64,
    /// Of the newest stored entry.
    pub cluster_ms: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Answer {
    /// To a member that held the record for certain.
    Taken,
    /// Perhaps only because the start offset had passed the record.
    Confirmed,
    Refused,
    /// It may yet take effect.
    Unknown,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Letter {
    pub deliveries: u32,
    pub is_rejected: bool,
}

#[derive(Default)]
struct History {
    /// When each delivery arrived, by its number.
    deliveries: BTreeMap<u32, Moment>,
    /// When an accept or a reject was first confirmed.
    finished: Option<u64>,
    /// The acknowledgement that finished it for certain, and of which delivery.
    end: Option<(Ack, u32)>,
    /// The kinds of acknowledgement that may have taken effect.
    possible: BTreeSet<Ack>,
    /// An acknowledgement names no delivery, so one that is held up can end a later loan to the same member.
    members_in_doubt: BTreeSet<u64>,
    letter: Option<Letter>,
}

pub(crate) struct Shares {
    run: Arc<Run>,
    delivery_limit: u32,
    clock: u64,
    histories: BTreeMap<Item, History>,
}

impl Shares {
    pub fn new(run: &Arc<Run>, delivery_limit: u32) -> Self {
        Shares { run: Arc::clone(run), delivery_limit, clock: 0, histories: BTreeMap::new() }
    }

    pub fn moment(&mut self, cluster_ms: i64) -> Moment {
        self.clock += 1;
        Moment { tick: self.clock, cluster_ms }
    }

    pub fn delivered(&mut self, item: Item, delivery: u32, asked: Moment, arrived: Moment) {
        let run = &self.run;
        let history = self.histories.entry(item).or_default();
        let detail = format_args!("{item} has had delivery {delivery}");
        let is_finished = history.finished.is_some_and(|finished| finished < asked.tick)
            || history.end.is_some_and(|(_, last)| last < delivery);
        run.demand(!is_finished, Check::Redelivered, detail);
        let has_risen = history.deliveries.range(delivery..).all(|(_, earlier)| earlier.tick > asked.tick);
        let is_new = history.deliveries.insert(delivery, arrived).is_none();
        run.demand(has_risen && is_new && (1..=self.delivery_limit).contains(&delivery), Check::Miscounted, detail);
        run.count(if delivery > 1 { "records lent again" } else { "records lent" });
    }

    /// The session that lent the record has answered a request of `asked`, before which the member had not let go. Says
    /// whether that makes the member its holder for as long as the lock lasts.
    pub fn held(&self, item: Item, delivery: u32, member: u64, asked: Moment, deadline_ms: i64) -> bool {
        let Some(history) = self.histories.get(&item).filter(|it| !it.members_in_doubt.contains(&member)) else {
            return false;
        };
        for (next, arrived) in history.deliveries.range(delivery + 1..) {
            let is_apart = arrived.tick > asked.tick || arrived.cluster_ms >= deadline_ms;
            self.run.demand(
                is_apart,
                Check::TwoHolders,
                format_args!("{item} is out as deliveries {delivery} and {next}"),
            );
        }
        true
    }

    pub fn acknowledged(&mut self, item: Item, delivery: u32, member: u64, ack: Ack, answer: Answer, at: Moment) {
        let history = self.histories.entry(item).or_default();
        match answer {
            Answer::Refused => return self.run.count("acknowledgements refused"),
            Answer::Unknown if ack != Ack::Renew => drop(history.members_in_doubt.insert(member)),
            Answer::Taken | Answer::Confirmed if matches!(ack, Ack::Accept | Ack::Reject) => {
                history.finished.get_or_insert(at.tick);
                if answer == Answer::Taken {
                    let is_last = history.deliveries.range(delivery + 1..).next().is_none();
                    self.run.demand(is_last, Check::Redelivered, format_args!("{item} came again after its {ack:?}"));
                    history.end = Some((ack, delivery));
                }
            }
            _ => {}
        }
        history.possible.insert(ack);
    }

    pub fn lettered(&mut self, item: Item, letter: Letter) {
        let run = &self.run;
        let history = self.histories.entry(item).or_default();
        run.demand(
            history.letter.replace(letter).is_none(),
            Check::Duplicate,
            format_args!("{item} has two dead letters"),
        );
        let has_cause = match letter.is_rejected {
            true => history.possible.contains(&Ack::Reject),
            false => letter.deliveries == self.delivery_limit,
        };
        let fits = history.end.is_none_or(|end| letter.is_rejected && end == (Ack::Reject, letter.deliveries));
        run.demand(has_cause && fits, Check::Phantom, format_args!("{item} has {letter:?}, after {:?}", history.end));
        let is_last = history.deliveries.range(letter.deliveries + 1..).next().is_none();
        run.demand(is_last, Check::Miscounted, format_args!("{item} was delivered more often than in {letter:?}"));
        run.count(if letter.is_rejected {
            "dead letters of rejected records"
        } else {
            "dead letters of exhausted records"
        });
    }

    /// The group has passed a record of the log, and all dead letters are known. Without a topic for them, only the
    /// journal can tell whether the record has had its last delivery.
    pub fn check_finished(&self, item: Item, keeps_letters: bool, is_exhausted: bool) {
        let history = self.histories.get(&item);
        let may_have_had =
            |ack| history.is_some_and(|it| it.possible.contains(&ack) && it.end.is_none_or(|end| end.0 == ack));
        let is_given_up = match keeps_letters {
            true => history.is_some_and(|it| it.letter.is_some()),
            false => is_exhausted || may_have_had(Ack::Reject),
        };
        let detail = format_args!("{item} was neither accepted nor given up");
        self.run.demand(may_have_had(Ack::Accept) || is_given_up, Check::Lost, detail);
    }
}
