//! Conditions that must hold throughout a window.

use std::time::Duration;

use super::data::of_catalog;
use super::doctor::examine;
use super::schemas::Scope;
use super::{Fault, Findings, Limits, cut_short, proof, why};
use crate::keys::clip;
use crate::model::{Fleet, Model};
use crate::report::{Check, Condition, Diagnosis, Outcome, Verdict};

/// Everything periodic is heard within this time, so until then a gap means nothing.
const WARM_UP: Duration = Duration::from_secs(5);

const TOO_FEW: Fault = Fault { id: "too-few-brokers", remedy: "Run sakia fleet status to see which are not ready." };
const LAG_OVER: Fault = Fault { id: "lag-over-limit", remedy: "Run sakia fleet why group NAME." };
const UNHEALTHY: Fault = Fault { id: "unhealthy", remedy: "Run sakia fleet doctor for the remedies." };

#[derive(Debug, Clone, Default)]
pub struct Expectation {
    /// At least this many are ready.
    pub brokers: Option<usize>,
    /// In records, for `group` or else for every group.
    pub max_lag: Option<u64>,
    pub group: Option<String>,
    /// The doctor finds nothing, under these limits.
    pub healthy: Option<Limits>,
    pub hold: Duration,
    /// Until this long after the survey, a failure only starts the window again.
    pub within: Duration,
}

pub struct Gate {
    expectation: Expectation,
    opened_at: Option<Duration>,
    /// The worst that each condition has been in the window, or the latest before it opens.
    checks: Vec<Check>,
}

impl Gate {
    pub fn new(expectation: Expectation) -> Gate {
        Gate { expectation, opened_at: None, checks: Vec::new() }
    }

    /// Looks at one moment, and gives the verdict as soon as there is one.
    pub fn step(&mut self, model: &Model) -> Option<Diagnosis> {
        let now = model.now();
        let present = self.look(model);
        let waited = model.open_for().unwrap_or(if model.never_heard() { now } else { Duration::ZERO });
        let may_wait = match Outcome::of(&present) {
            Outcome::Clean => false,
            Outcome::CouldNotTell if self.opened_at.is_none() => waited < self.expectation.within.max(WARM_UP),
            Outcome::CouldNotTell | Outcome::Finding => waited < self.expectation.within,
        };
        if may_wait {
            self.opened_at = None;
            self.checks = present;
            return None;
        }
        match self.opened_at {
            None => self.checks = present,
            Some(_) => self.checks.iter_mut().zip(present).for_each(|(worst, check)| {
                if Outcome::of([&check]) > Outcome::of([&*worst]) {
                    *worst = check;
                }
            }),
        }
        let is_over = now - *self.opened_at.get_or_insert(now) >= self.expectation.hold;
        // After a gap the window runs on, since a definite failure says more.
        let is_settled = is_over || model.never_heard() || Outcome::of(&self.checks) == Outcome::Finding;
        is_settled.then(|| self.checks.clone().into())
    }

    /// The verdict when the observations end before the window does.
    pub fn cut_short(&self, model: &Model) -> Diagnosis {
        let seen = self.opened_at.map_or(Duration::ZERO, |at| model.now().saturating_sub(at));
        let checks = if self.checks.is_empty() { self.look(model) } else { self.checks.clone() };
        cut_short(checks.into(), seen)
    }

    fn look(&self, model: &Model) -> Vec<Check> {
        let fleet = model.fleet();
        let Expectation { brokers, max_lag, group, healthy, .. } = &self.expectation;
        let brokers = brokers.map(|wanted| Findings::of_fleet(&fleet, |fleet| too_few(fleet, wanted)));
        let lag = max_lag.map(|limit| Findings::of_fleet(&fleet, |fleet| lag_over(fleet, limit, group.as_deref())));
        let health = healthy
            .as_ref()
            .map(|limits| examine(model, limits, Scope::Brokers).checks.into_iter().map(summed_up).collect());
        let asked = [(TOO_FEW, brokers, "--brokers"), (LAG_OVER, lag, "--max-lag"), (UNHEALTHY, health, "--healthy")];
        let check = |(fault, findings, flag): (Fault, Option<Findings>, &str)| {
            let mut findings = findings.unwrap_or_else(|| Findings::not_asked(format!("{flag} was not given")));
            if !findings.gaps.is_empty() {
                findings.gaps.splice(..0, proof::unproven(model).gaps);
            }
            findings.check(fault)
        };
        asked.map(check).into()
    }
}

fn too_few(fleet: &Fleet, wanted: usize) -> Findings {
    let count = |conditions: &[Condition]| fleet.brokers.iter().filter(|it| conditions.contains(&it.condition)).count();
    let ready = count(&[Condition::Ready]);
    let unsure = count(&[Condition::Joining, Condition::Unknown]);
    let evidence = format!("ready brokers: {ready}, wanted: {wanted}");
    match ready < wanted && ready + unsure >= wanted {
        true => Findings::gap(format!("{evidence}; {unsure} more may be ready")),
        false => Findings::either(ready < wanted, evidence),
    }
}

fn lag_over(fleet: &Fleet, limit: u64, group: Option<&str>) -> Findings {
    let judged = |name: &str, lag: u64| {
        Findings::either(lag > limit, format!("group {:?} is {lag} records behind, allowed: {limit}", clip(name)))
    };
    let doubted = |name: &str, possible: u64| match possible > limit {
        true => Findings::gap(format!(
            "group {:?} may be up to {possible} records behind, as it has committed no offset in some partitions",
            clip(name)
        )),
        false => Findings::default(),
    };
    of_catalog(fleet, |catalog| match group {
        Some(name) => match why::group(catalog, &clip(name)) {
            Ok(it) => [judged(name, it.lag), doubted(name, it.lag_possible())].into_iter().collect(),
            Err(unfound) => unfound,
        },
        None => {
            let all = catalog.inventory;
            let known = all.lag_max_group.as_ref().map(|name| judged(name, all.lag_max));
            let possible = all.lag_possible_max_group.as_ref().map(|name| doubted(name, all.lag_possible_max));
            possible.into_iter().chain([known.unwrap_or_else(|| Findings::fine("no group is behind"))]).collect()
        }
    })
}

fn summed_up(check: Check) -> Findings {
    match check.verdict {
        Verdict::Yes => Findings::fault(format!("{}: {}", check.id, check.evidence.join("; "))),
        Verdict::Unobservable { reason } => Findings::gap(format!("{}: {reason}", check.id)),
        Verdict::No | Verdict::NotAsked { .. } => Findings::default(),
    }
}
