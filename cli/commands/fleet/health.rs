//! The tools that judge brokers: `status`, `doctor`, `why`, `expect` and `watchdog`.

use std::time::Duration;

use anyhow::ensure;
use clap::{ArgGroup, Args, ValueEnum};
use sakia_fleet::bus::Interest;
use sakia_fleet::judge::{self, Expectation, Gate, Limits, Watchdog};
use sakia_fleet::model::Model;
use sakia_fleet::report::{Diagnosis, Outcome};

use super::feed::{Feed, Next, ROUND_S, Source, Window};
use super::flags::Fleet;
use super::render;
use crate::settings::values;

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Kind {
    Topic,
    Group,
    Broker,
}

#[derive(Debug, Args)]
pub(super) struct Status {
    /// Keep the table up to date until interrupted, or until the end of --for
    #[arg(long)]
    watch: bool,
    #[command(flatten)]
    window: Window<0>,
}

#[derive(Debug, Args)]
pub(super) struct Why {
    #[arg(ignore_case = true)]
    kind: Kind,
    /// The topic's or group's name, or the broker's node id, address or host name
    name: String,
    #[command(flatten)]
    examination: Examination,
}

#[derive(Debug, Args)]
pub(super) struct Watch {
    /// Stop after this long
    #[arg(long = "for", value_name = "DURATION", value_parser = values::interval)]
    length: Option<Duration>,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    limits: LimitFlags,
}

#[derive(Debug, Args)]
pub(super) struct Examination {
    #[command(flatten)]
    window: Window<{ ROUND_S }>,
    #[command(flatten)]
    limits: LimitFlags,
}

#[derive(Debug, Default, PartialEq, Args)]
struct LimitFlags {
    /// The slowest that the median PUT or GET may be [default: 1s]
    #[arg(long, value_name = "DURATION", value_parser = values::interval)]
    max_store_latency: Option<Duration>,
    /// How long a transaction may stay open [default: 2m]
    #[arg(long, value_name = "DURATION", value_parser = values::interval)]
    max_transaction_age: Option<Duration>,
    /// How long a group's backlog may keep growing [default: 1m]
    #[arg(long, value_name = "DURATION", value_parser = values::interval)]
    max_lag_growth: Option<Duration>,
    /// How long a share group with a backlog may finish no record [default: 2m]
    #[arg(long, value_name = "DURATION", value_parser = values::interval)]
    max_queue_stall: Option<Duration>,
    /// Zones that must each have a broker, with commas between them
    #[arg(long, value_name = "ZONE", value_delimiter = ',', value_parser = values::zone)]
    zones: Vec<String>,
}

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("conditions").required(true).multiple(true))]
pub(super) struct Expect {
    /// At least this many brokers are ready
    #[arg(long, value_name = "COUNT", group = "conditions")]
    brokers: Option<usize>,
    /// No group is more than this many records behind
    #[arg(long, value_name = "RECORDS", group = "conditions")]
    max_lag: Option<u64>,
    /// Apply --max-lag to this group alone
    #[arg(long, value_name = "NAME", requires = "max_lag")]
    group: Option<String>,
    /// The doctor finds nothing
    #[arg(long, group = "conditions")]
    healthy: bool,
    /// How long the conditions must hold
    #[arg(long = "for", value_name = "DURATION", default_value = "0s", value_parser = values::duration)]
    hold: Duration,
    /// How long to wait for them to begin holding
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = values::duration)]
    within: Duration,
    /// Believe health that nothing proves, as through a router. Whoever can publish there can then pass the gate
    #[arg(long)]
    trust_bus: bool,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    limits: LimitFlags,
}

impl LimitFlags {
    fn limits(&self) -> Limits {
        let usual = Limits::default();
        Limits {
            store_latency: self.max_store_latency.unwrap_or(usual.store_latency),
            transaction_age: self.max_transaction_age.unwrap_or(usual.transaction_age),
            lag_growth: self.max_lag_growth.unwrap_or(usual.lag_growth),
            queue_stall: self.max_queue_stall.unwrap_or(usual.queue_stall),
            zones: self.zones.clone(),
        }
    }
}

fn for_doctor(base: &str) -> Interest {
    Interest::in_brokers(base).with_schemas()
}

/// A history has a broker's traffic before any is published.
fn for_traffic(base: &str) -> Interest {
    Interest::in_brokers(base).with_history()
}

impl Status {
    pub fn run(&self, fleet: &Fleet) -> anyhow::Result<Outcome> {
        let model = if self.watch { Model::for_following } else { Model::for_window };
        let mut feed = fleet.feed(&self.window.source, |base| Ok((model(base), for_traffic(base))))?;
        if self.watch {
            return watch(feed, self.window.length, fleet.json);
        }
        let is_whole = feed.listen(&self.window)?;
        let status = judge::status(&feed.model);
        render::status(&status, fleet.json)?;
        feed.ensure_whole(is_whole, status.outcome)
    }
}

/// Prints every second, and at once when a broker's condition changes.
fn watch(mut feed: Feed, length: Option<Duration>, as_json: bool) -> anyhow::Result<Outcome> {
    let mut shown = None;
    while let Some(next) = feed.next()?.filter(|_| length.is_none_or(|length| feed.model.now() <= length)) {
        if next == Next::Step && (feed.model.open_for().is_some() || feed.model.never_heard()) {
            let status = judge::status(&feed.model);
            let conditions: Vec<_> = status.brokers.iter().map(|it| (it.node_id, it.condition)).collect();
            let present = Some((feed.model.now().as_secs(), conditions));
            if std::mem::replace(&mut shown, present) != shown && !render::frame(&status, as_json)? {
                return Ok(status.outcome);
            }
        }
    }
    feed.ensure_whole(length.is_none_or(|length| feed.model.now() >= length), judge::status(&feed.model).outcome)
}

impl Examination {
    pub fn run(&self, fleet: &Fleet) -> anyhow::Result<Outcome> {
        let diagnosis = self.judge(fleet, for_doctor, judge::doctor)?;
        render::diagnosis(&diagnosis, false, fleet.json).map(|()| diagnosis.outcome)
    }

    fn judge(
        &self,
        fleet: &Fleet,
        interest: fn(&str) -> Interest,
        judge: impl Fn(&Model, &Limits) -> Diagnosis,
    ) -> anyhow::Result<Diagnosis> {
        let mut feed = fleet.feed(&self.window.source, |base| Ok((Model::for_window(base), interest(base))))?;
        let is_whole = feed.listen(&self.window)?;
        let diagnosis = judge(&feed.model, &self.limits.limits());
        Ok(if is_whole { diagnosis } else { judge::cut_short(diagnosis, feed.model.now()) })
    }
}

impl Why {
    pub fn run(&self, fleet: &Fleet) -> anyhow::Result<Outcome> {
        let subject = match self.kind {
            Kind::Topic => judge::Subject::Topic,
            Kind::Group => judge::Subject::Group,
            Kind::Broker => judge::Subject::Broker,
        };
        let why = |model: &Model, limits: &Limits| judge::why(model, subject, &self.name, limits);
        let diagnosis = self.examination.judge(fleet, for_traffic, why)?;
        render::diagnosis(&diagnosis, true, fleet.json).map(|()| diagnosis.outcome)
    }
}

impl Watch {
    pub fn run(&self, fleet: &Fleet) -> anyhow::Result<Outcome> {
        let mut feed = fleet.feed(&self.source, |base| Ok((Model::for_following(base), for_doctor(base))))?;
        let mut watchdog = Watchdog::new(self.limits.limits());
        while let Some(next) = feed.next()?.filter(|_| self.length.is_none_or(|length| feed.model.now() <= length)) {
            for transition in if next == Next::Step { watchdog.step(&feed.model) } else { Vec::new() } {
                if !render::transition(&transition, feed.began, fleet.json)? {
                    return Ok(watchdog.outcome());
                }
            }
        }
        for transition in watchdog.finish(&feed.model) {
            render::transition(&transition, feed.began, fleet.json)?;
        }
        feed.ensure_whole(self.length.is_none_or(|length| feed.model.now() >= length), watchdog.outcome())
    }
}

impl Expect {
    pub fn run(&self, fleet: &Fleet) -> anyhow::Result<Outcome> {
        let model = if self.trust_bus { Model::for_following } else { Model::for_gate };
        let diagnosis = self.judge(fleet.feed(&self.source, |base| Ok((model(base), for_doctor(base))))?)?;
        render::diagnosis(&diagnosis, false, fleet.json).map(|()| diagnosis.outcome)
    }

    fn judge(&self, mut feed: Feed) -> anyhow::Result<Diagnosis> {
        ensure!(
            self.healthy || self.limits == LimitFlags::default(),
            "--zones, --max-store-latency, --max-transaction-age and --max-lag-growth need --healthy"
        );
        let mut gate = Gate::new(Expectation {
            brokers: self.brokers,
            max_lag: self.max_lag,
            group: self.group.clone(),
            healthy: self.healthy.then(|| self.limits.limits()),
            hold: self.hold,
            within: self.within,
        });
        while let Some(next) = feed.next()? {
            if let Some(diagnosis) = (next == Next::Step).then(|| gate.step(&feed.model)).flatten() {
                return Ok(diagnosis);
            }
        }
        Ok(gate.cut_short(&feed.model))
    }
}
