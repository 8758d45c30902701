//! The checks on share groups.

use super::brokers::each;
use super::{Fault, Findings, Limits, exceeds, findings, span};
use crate::keys::clip;
use crate::model::{Catalog, Fleet};
use crate::names::WITHHELD;
use crate::report::documents::{Group, Queue};

pub(super) const STALLED: Fault = Fault {
    id: "queue-stalled",
    remedy: "Run sakia fleet why group NAME. Start or restart its members, or delete the group if it is abandoned.",
};
pub(super) const REDELIVERING: Fault = Fault {
    id: "queue-redelivering",
    remedy: "Its members release records, crash or outlast their locks. Read their logs, and for slow work raise the \
        group's share.record.lock.duration.ms or take fewer records at once.",
};
pub(super) const GIVING_UP: Fault = Fault {
    id: "queue-giving-up",
    remedy: "Read its members' logs. If the group has errors.deadletterqueue.topic.name, that topic says which \
        records they are.",
};

/// Looks at one group.
pub(super) type Look = fn(&Group, &Limits) -> Findings;

fn of_queue(group: &Group, look: impl FnOnce(&Queue) -> Findings) -> Findings {
    group.queue.as_ref().map_or_else(|| Findings::not_asked("it is no share group"), look)
}

fn said(group: &Group, is_fault: bool, what: &str) -> Findings {
    Findings::either(is_fault, format!("share group {:?} {what}", clip(&group.name)))
}

pub(super) fn stalled(group: &Group, limits: &Limits) -> Findings {
    of_queue(group, |Queue { lent, .. }| {
        let Group { lag, members, .. } = group;
        let Some(ms) = group.still_for_ms else { return said(group, false, "has no record waiting") };
        let what = format!("is {lag} records behind, and has finished none for {}", span(ms));
        said(group, exceeds(ms, limits.queue_stall), &format!("{what}; lent: {lent}, members: {members}"))
    })
}

pub(super) fn redelivering(group: &Group, _: &Limits) -> Findings {
    of_queue(group, |Queue { recent, .. }| {
        let what = format!("repeated {} of its {} deliveries of the last five minutes", recent.repeated, recent.all);
        said(group, recent.are_mostly_repeated(), &what)
    })
}

pub(super) fn giving_up(group: &Group, _: &Limits) -> Findings {
    of_queue(group, |Queue { recent, .. }| {
        let what = format!("gave up {} of its records in the last five minutes", recent.given_up);
        said(group, recent.given_up > 0, &what)
    })
}

/// Letters wait for a moment when all is well, so it takes a broker's finding too.
pub(super) fn letters_waiting(fleet: &Fleet, group: &Group) -> Findings {
    of_queue(group, |queue| match queue.dead_letters_waiting {
        0 => Findings::default(),
        _ => each(&fleet.brokers, |_, health| findings::reported(health, findings::DEAD_LETTERS_WAITING)),
    })
}

/// The totals cover every group, so they tell of a fault in one that has no key here.
fn any(catalog: &Catalog, look: Look, limits: &Limits, by_totals: Option<String>) -> Findings {
    let faults: Vec<_> = catalog.groups.iter().flat_map(|group| look(group, limits).faults).collect();
    match by_totals {
        Some(what) if faults.is_empty() && catalog.inventory.names_withheld => {
            Findings::fault(format!("a share group {what}; {WITHHELD}"))
        }
        Some(what) if faults.is_empty() => Findings::fault(format!("a share group that was not heard {what}")),
        _ => Findings { faults, ..Findings::default() },
    }
}

pub(super) fn any_stalled(catalog: &Catalog, limits: &Limits) -> Findings {
    let ms = catalog.inventory.queues.still_for_ms;
    let by_totals = exceeds(ms, limits.queue_stall).then(|| format!("has finished no record for {}", span(ms)));
    any(catalog, stalled, limits, by_totals)
}

pub(super) fn any_redelivering(catalog: &Catalog, limits: &Limits) -> Findings {
    let by_totals = (catalog.inventory.queues.redelivering > 0).then(|| "repeats most of its deliveries".into());
    any(catalog, redelivering, limits, by_totals)
}

pub(super) fn any_giving_up(catalog: &Catalog, limits: &Limits) -> Findings {
    any(catalog, giving_up, limits, (catalog.inventory.queues.giving_up > 0).then(|| "is giving records up".into()))
}
