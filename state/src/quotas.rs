//! Client quotas: the rates that are set, and which of them a client falls under.

use std::net::{IpAddr, Ipv6Addr};

use imbl::OrdMap;
use sakia_kernels::quota::{Fit, QuotaLevel, user_client_quota_precedence};

use crate::audit::change;
use crate::draft::{DONE, Decide, Decision};
use crate::limits::Usage;
use crate::proto::{AlterQuota, AuditEvent, Code, Quota, QuotaEntity, QuotaName, Refusal, fact, record};
use crate::subject::{Apply, Describe, InCopy, Restore, Subject};
use crate::{ApplyError, Draft, State, TopicId};

const QUOTAS_MAX: usize = 10_000;
const NAME_BYTES_MAX: usize = 1024;

/// No such part, the default, or a name.
type Part = Option<Option<String>>;
/// The user, the client id and the address.
type Key = [Part; 3];

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Quotas {
    by_entity: OrdMap<Key, Quota>,
    /// How many limit each [`Traffic`], so that a request looks up none of a kind that nobody has.
    counts: [usize; Traffic::ALL.len()],
}

/// What a quota limits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Traffic {
    Produce,
    Fetch,
    /// The time that a broker works on requests.
    Request,
    /// Partitions that are created or deleted.
    Mutation,
    /// New connections from an address.
    Connection,
}

impl Traffic {
    pub const ALL: [Traffic; 5] =
        [Traffic::Produce, Traffic::Fetch, Traffic::Request, Traffic::Mutation, Traffic::Connection];

    /// Kafka's name for the rate.
    pub const fn key(self) -> &'static str {
        match self {
            Traffic::Produce => "producer_byte_rate",
            Traffic::Fetch => "consumer_byte_rate",
            Traffic::Request => "request_percentage",
            Traffic::Mutation => "controller_mutation_rate",
            Traffic::Connection => "connection_creation_rate",
        }
    }
}

/// The quota that applies to a client. Clients for which the rest is equal draw on one rate together.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Allowance<'client> {
    pub traffic: Traffic,
    /// In the unit of [`Traffic::key`].
    pub rate: f64,
    pub user: Option<&'client str>,
    pub client_id: Option<&'client str>,
    pub address: Option<&'client str>,
}

impl QuotaEntity {
    /// Kafka's names for the parts: the user, the client id and the address.
    pub const KINDS: [&str; 3] = ["user", "client-id", "ip"];

    /// The one spelling of an IP address, which is also how a broker names its clients' hosts.
    pub fn canonical_address(text: &str) -> Option<String> {
        let address = match text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(inside) => inside.parse::<Ipv6Addr>().map(IpAddr::from),
            None => text.parse(),
        };
        address.ok().map(|address| address.to_canonical().to_string())
    }
}

fn key_of(entity: Option<&QuotaEntity>) -> Key {
    let QuotaEntity { user, client_id, address } = entity.cloned().unwrap_or_default();
    [user, client_id, address].map(|part| part.map(|part| part.name))
}

impl Quota {
    pub fn rate(&self, traffic: Traffic) -> Option<f64> {
        let rate = match traffic {
            Traffic::Produce => self.produce_rate as f64,
            Traffic::Fetch => self.fetch_rate as f64,
            Traffic::Request => self.request_percentage,
            Traffic::Mutation => self.controller_mutation_rate,
            Traffic::Connection => self.connection_creation_rate.into(),
        };
        (rate > 0.0).then_some(rate)
    }

    /// The rates that are set.
    pub fn rates(&self) -> impl Iterator<Item = (Traffic, f64)> {
        Traffic::ALL.into_iter().filter_map(|traffic| Some((traffic, self.rate(traffic)?)))
    }
}

impl AlterQuota {
    /// 0 removes the rate.
    pub fn set(&mut self, traffic: Traffic, rate: f64) {
        match traffic {
            Traffic::Produce => self.produce_rate = Some(rate as u64),
            Traffic::Fetch => self.fetch_rate = Some(rate as u64),
            Traffic::Request => self.request_percentage = Some(rate),
            Traffic::Mutation => self.controller_mutation_rate = Some(rate),
            Traffic::Connection => self.connection_creation_rate = Some(rate as u32),
        }
    }
}

impl Quotas {
    fn set(&mut self, quota: &Quota) {
        let key = key_of(quota.entity.as_ref());
        let before = match quota.rates().next() {
            None => self.by_entity.remove(&key),
            Some(_) => self.by_entity.insert(key, quota.clone()),
        };
        before.iter().flat_map(Quota::rates).for_each(|(traffic, _)| self.counts[traffic as usize] -= 1);
        quota.rates().for_each(|(traffic, _)| self.counts[traffic as usize] += 1);
    }

    fn rate(&self, traffic: Traffic, key: &Key) -> Option<f64> {
        self.by_entity.get(key)?.rate(traffic)
    }

    pub(crate) fn usage(&self) -> Usage {
        Usage::new("quotas", self.by_entity.len(), QUOTAS_MAX)
    }
}

impl State {
    pub fn quotas(&self) -> impl ExactSizeIterator<Item = Quota> + Send {
        self.quotas.by_entity.values().cloned()
    }

    pub fn has_quota_on(&self, traffic: Traffic) -> bool {
        self.quotas.counts[traffic as usize] > 0
    }

    pub fn allowance<'client>(
        &self,
        traffic: Traffic,
        user: &'client str,
        client_id: &'client str,
    ) -> Option<Allowance<'client>> {
        if !self.has_quota_on(traffic) {
            return None;
        }
        let part = |fit, name: &str| match fit {
            Fit::Named => Some(Some(name.to_owned())),
            Fit::Default => Some(None),
            Fit::Absent => None,
        };
        let rate = |level: QuotaLevel| {
            self.quotas.rate(traffic, &[part(level.user, user), part(level.client_id, client_id), None])
        };
        let level = user_client_quota_precedence(|level| rate(level).is_some())?;
        Some(Allowance {
            traffic,
            rate: rate(level)?,
            user: (level.user != Fit::Absent).then_some(user),
            client_id: (level.client_id != Fit::Absent).then_some(client_id),
            address: None,
        })
    }

    /// The quota on new connections from an address in its canonical spelling: its own, or else the default.
    pub fn connection_allowance<'client>(&self, address: &'client str) -> Option<Allowance<'client>> {
        let traffic = Traffic::Connection;
        let rate = |name| self.quotas.rate(traffic, &[None, None, Some(name)]);
        let rate = rate(Some(address.to_owned())).or_else(|| rate(None))?;
        Some(Allowance { traffic, rate, user: None, client_id: None, address: Some(address) })
    }
}

fn invalid(message: impl Into<String>) -> Refusal {
    Refusal::new(Code::InvalidRequest, message)
}

/// The entity as it is stored.
fn checked(entity: Option<&QuotaEntity>) -> Result<QuotaEntity, Refusal> {
    let mut entity = entity.cloned().unwrap_or_default();
    if (entity.user.is_some() || entity.client_id.is_some()) == entity.address.is_some() {
        return Err(invalid("a quota is for a user, a client id or both, or else for an ip alone"));
    }
    let is_unfit = |part: &QuotaName| part.name.as_ref().is_some_and(|it| !(1..=NAME_BYTES_MAX).contains(&it.len()));
    if entity.user.iter().chain(&entity.client_id).any(is_unfit) {
        return Err(invalid(format!("a quota's user and client id have 1 to {NAME_BYTES_MAX} bytes")));
    }
    if let Some(QuotaName { name: Some(name) }) = &mut entity.address {
        // Brokers could resolve a host's name differently, and a decision may not depend on that.
        let rule = || invalid(format!("a quota's ip is one IPv4 or IPv6 address, not a name or a range: {name:.100}"));
        *name = QuotaEntity::canonical_address(name).ok_or_else(rule)?;
    }
    Ok(entity)
}

impl Decide for AlterQuota {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool = |_| true;

    fn decide(&self, draft: &mut Draft) -> Decision {
        let entity = checked(self.entity.as_ref())?;
        let is_address = entity.address.is_some();
        let key = key_of(Some(&entity));
        let quotas = &draft.state.quotas.by_entity;
        let before = quotas.get(&key).cloned().unwrap_or(Quota { entity: Some(entity), ..Quota::default() });
        let after = Quota {
            entity: before.entity.clone(),
            produce_rate: self.produce_rate.unwrap_or(before.produce_rate),
            fetch_rate: self.fetch_rate.unwrap_or(before.fetch_rate),
            request_percentage: self.request_percentage.unwrap_or(before.request_percentage),
            controller_mutation_rate: self.controller_mutation_rate.unwrap_or(before.controller_mutation_rate),
            connection_creation_rate: self.connection_creation_rate.unwrap_or(before.connection_creation_rate),
        };
        if let Some((traffic, _)) = after.rates().find(|(traffic, _)| (*traffic == Traffic::Connection) != is_address) {
            let (fitting, given) =
                if is_address { ("a user or client id", "an ip") } else { ("an ip", "a user or client id") };
            return Err(invalid(format!("{} is a quota for {fitting}, not for {given}", traffic.key())).into());
        }
        if after == before {
            return DONE;
        }
        if quotas.len() >= QUOTAS_MAX && !quotas.contains_key(&key) {
            let limit = format!("a cluster has at most {QUOTAS_MAX} quotas; a default can stand for many");
            return Err(Refusal::new(Code::PolicyViolation, limit).into());
        }
        draft.record(fact::Kind::QuotaSet(after))?;
        DONE
    }
}

impl Apply for Quota {
    const AUDIT: Describe<Self> = Some(|quota, state, _| describe(quota, state));

    fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        state.quotas.set(self);
        Ok(())
    }
}

/// Gives a client's two byte rates, and every other rate that is set now or was in `before`.
fn describe(quota: &Quota, before: &State) -> Vec<AuditEvent> {
    let key @ [_, _, address] = &key_of(quota.entity.as_ref());
    // In quotes, so that no name can pass for a default or for a second part.
    let part = |(kind, part): (&str, &Part)| {
        Some(part.as_ref()?.as_ref().map_or_else(|| format!("default {kind}"), |name| format!("{kind} {name:?}")))
    };
    let parts: Vec<_> = QuotaEntity::KINDS.into_iter().zip(key).filter_map(part).collect();
    let told = Traffic::ALL.into_iter().filter(|&traffic| match traffic {
        Traffic::Produce | Traffic::Fetch => address.is_none(),
        _ => quota.rate(traffic).or(before.quotas.rate(traffic, key)).is_some(),
    });
    let rates = told.map(|it| (it.key().into(), quota.rate(it).map_or("none".into(), |rate| rate.to_string())));
    change("quota.set", &parts.join(", "), rates.collect())
}

impl Subject for Quotas {
    fn records(state: &State) -> impl Iterator<Item = record::Kind> + Send {
        state.quotas().map(record::Kind::Quota)
    }

    fn forget_topic(&mut self, _: TopicId) {}
}

impl Restore for Quota {
    const IN_COPY: InCopy<Self> = InCopy::Kept;

    fn restore(self, state: &mut State) -> Result<(), ApplyError> {
        self.apply(state)
    }
}
