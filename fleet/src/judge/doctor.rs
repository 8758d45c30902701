//! Every check, on the whole fleet.

use super::brokers::{self, each};
use super::data::{self, of_catalog};
use super::schemas::Scope;
use super::{Fault, Findings, Limits, findings, proof, queues, schemas};
use crate::model::{Fleet, Model, Rule};
use crate::report::Diagnosis;

type Look = fn(&Fleet, &Limits) -> Findings;

const CHECKS: [(Fault, Look); 20] = [
    (brokers::NO_SEQUENCER, |fleet, _| brokers::no_sequencer(fleet)),
    (brokers::TWO_SEQUENCERS, |fleet, _| brokers::two_sequencers(fleet)),
    (brokers::MISSING, |fleet, _| brokers::any_missing(fleet)),
    (brokers::STALE, |fleet, _| fleet.brokers.iter().map(brokers::stale).collect()),
    (brokers::NOT_READY, |fleet, _| each(&fleet.brokers, brokers::not_ready)),
    (brokers::LAGGING, |fleet, _| each(&fleet.brokers, brokers::lagging)),
    (brokers::STORE_FAILING, |fleet, _| each(&fleet.brokers, brokers::store_failing)),
    (brokers::STORE_SLOW, |fleet, limits| each(&fleet.brokers, |_, health| brokers::store_slow(health, limits))),
    (brokers::DAMAGED, |fleet, _| each(&fleet.brokers, |_, health| brokers::damaged(health, &[]))),
    (brokers::THROTTLED, |fleet, _| each(&fleet.brokers, brokers::throttled)),
    (data::WAL_GROWING, |fleet, _| data::wal_growing(fleet)),
    (brokers::GC_STALLED, |fleet, _| brokers::gc_stalled(fleet)),
    (brokers::VERSION_SKEW, |fleet, _| brokers::version_skew(fleet)),
    (brokers::SETTINGS_SKEW, |fleet, _| brokers::settings_skew(fleet)),
    (brokers::ZONE_EMPTY, brokers::zone_empty),
    (data::TRANSACTION_OLD, |fleet, limits| of_catalog(fleet, |catalog| data::transaction_old(catalog, limits))),
    (data::GROUP_BEHIND, |fleet, limits| of_catalog(fleet, |catalog| data::group_behind(catalog, limits))),
    (queues::STALLED, |fleet, limits| of_catalog(fleet, |catalog| queues::any_stalled(catalog, limits))),
    (queues::REDELIVERING, |fleet, limits| of_catalog(fleet, |catalog| queues::any_redelivering(catalog, limits))),
    (queues::GIVING_UP, |fleet, limits| of_catalog(fleet, |catalog| queues::any_giving_up(catalog, limits))),
];

pub fn doctor(model: &Model, limits: &Limits) -> Diagnosis {
    examine(model, limits, Scope::Everyone)
}

pub(super) fn examine(model: &Model, limits: &Limits, scope: Scope) -> Diagnosis {
    let fleet = model.fleet();
    let checks = CHECKS.map(|(fault, look)| Findings::of_fleet(&fleet, |fleet| look(fleet, limits)).check(fault));
    let reported = findings::all().map(|fault| {
        let look = |fleet: &Fleet| each(&fleet.brokers, |_, health| findings::reported(health, fault));
        Findings::of_fleet(&fleet, look).check(fault)
    });
    let traffic = [(data::REGISTRY_BROKEN, Rule::Registry), (data::CARDINALITY_EXCEEDED, Rule::Cardinality)];
    let traffic = traffic.map(|(fault, rule)| data::violations(model, rule).check(fault));
    checks
        .into_iter()
        .chain(reported)
        .chain(traffic)
        .chain([proof::forged(model).check(proof::FORGED)])
        .chain([
            schemas::drift(model, scope).check(schemas::DRIFT),
            schemas::totality(model, scope).check(schemas::TOTALITY),
        ])
        .chain([proof::synthetic(model).check(proof::SYNTHETIC)])
        .collect::<Vec<_>>()
        .into()
}
