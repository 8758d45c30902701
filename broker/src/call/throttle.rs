//! Client quotas at work. As in Kafka (KIP-219), the answer goes out at once and says how long the client must hold
//! back, and its connection is not read for that long.

use std::time::Duration;

use sakia_kernels::throttle::BURST_MS;
use sakia_protocol::{Failure, ResponseError};
use sakia_state::limits::Usage;
use sakia_state::proto::{command, outcome};
use sakia_state::{Allowance, State, TopicId, Traffic};
use tokio::time::{Instant, sleep_until};

use super::buckets::Overdraft;
use super::client::{Client, Mute};
use super::{Call, Quota, Services};

/// While more than this is owed, no connection of the client is read.
const DEBT_MS_MAX: u64 = 5000;
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

impl Services {
    pub(crate) fn metered(&self) -> [Usage; 2] {
        [self.buckets.usage(), self.address_buckets.usage()]
    }

    /// Counts a new connection against its address (KIP-612), or else gives how long its client should hold back.
    pub(crate) fn admit_connection(&self, address: &str) -> Result<(), Duration> {
        let Some(allowance) = self.node.state().connection_allowance(address) else { return Ok(()) };
        match self.address_buckets.charge(allowance, 1, Overdraft::Never) {
            0 => Ok(()),
            delay_ms => Err(Duration::from_millis(delay_ms)),
        }
    }
}

impl Client {
    pub(crate) fn muted_for(&self) -> Duration {
        self.mute.lock().as_ref().map_or(Duration::ZERO, |mute| mute.until.saturating_duration_since(Instant::now()))
    }

    /// Ends early if the quota is raised or removed.
    pub(crate) async fn wait_while_muted(&self, services: &Services) {
        let stands = |mute: &Mute| {
            let allowance = services.node.state().allowance(mute.traffic, self.session.user(), &mute.client_id);
            Instant::now() < mute.until && allowance.is_some_and(|allowance| allowance.rate <= mute.rate)
        };
        loop {
            let until = {
                let mut mute = self.mute.lock();
                mute.take_if(|mute| !stands(mute));
                let Some(mute) = &*mute else { return };
                mute.until
            };
            sleep_until(until.min(Instant::now() + RECHECK_INTERVAL)).await;
        }
    }

    /// A mute binds one connection, and a client can open another. So a request waits while this holds.
    pub(crate) fn is_deep_in_debt(&self, services: &Services, traffic: Traffic, client_id: &str) -> bool {
        let allowance = services.node.state().allowance(traffic, self.session.user(), client_id);
        allowance.is_some_and(|allowance| services.buckets.charge(allowance, 0, Overdraft::Always) > DEBT_MS_MAX)
    }
}

impl Call {
    /// Counts bytes against the quota of this API, and gives the response's `throttle_time_ms`.
    pub(crate) fn throttle(&self, bytes: usize) -> i32 {
        let Some(allowance) = self.byte_allowance() else { return 0 };
        let delay_ms = self.services.buckets.charge(allowance, bytes, Overdraft::Always);
        self.mute(allowance, delay_ms);
        delay_ms as i32
    }

    /// The most that one reply should hold, so that it does not overdraw a full bucket.
    pub(crate) fn burst_bytes(&self) -> i32 {
        self.byte_allowance().map_or(i32::MAX, |allowance| (allowance.rate * BURST_MS as f64 / 1000.0) as i32)
    }

    /// Another connection has overdrawn this client's bucket.
    pub(crate) fn is_over_quota(&self) -> bool {
        self.byte_allowance().is_some_and(|it| self.services.buckets.charge(it, 0, Overdraft::Always) > 0)
    }

    /// Charges the connection's work so far (KIP-124). Gives the `throttle_time_ms` that every quota on it asks for.
    pub(super) fn settle(&self) -> i32 {
        let muted_ms = self.client.muted_for().as_micros().div_ceil(1000) as i32;
        let Some((allowance, delay_ms)) = self.charge_work() else { return muted_ms };
        self.mute(allowance, delay_ms);
        muted_ms.max(delay_ms as i32)
    }

    /// Charges what it took to encode and write the reply, for which the client's next request is throttled. As in
    /// Kafka, a request that takes no reply is exempt.
    pub(crate) fn finish(&self, was_answered: bool) {
        if was_answered {
            self.charge_work();
        } else {
            self.client.stopwatch.take_micros(&**self.services.node.host());
        }
    }

    fn charge_work(&self) -> Option<(Allowance<'_>, u64)> {
        let micros = self.client.stopwatch.take_micros(&**self.services.node.host())?;
        let allowance = self.allowance(Traffic::Request)?;
        Some((allowance, self.services.buckets.charge(allowance, micros, Overdraft::Always)))
    }

    /// Charges the partitions that a command would create or delete in `state` (KIP-599). As in Kafka, one that is
    /// refused for another reason costs nothing, and one that is only validated costs as much as one that is done.
    pub(super) fn admit_mutation(&self, state: &State, command: &command::Kind) -> Result<(), Failure> {
        let is_strict = match self.quota {
            Quota::Mutations { strict_from } => self.version >= strict_from,
            Quota::AutoCreations => true,
            _ => return Ok(()),
        };
        let Some(allowance) = self.allowance(Traffic::Mutation) else { return Ok(()) };
        let rehearsed = self.services.node.rehearse(state, &self.with_author(command.clone()));
        let present = |topic| state.topic(TopicId(topic)).map_or(0, |topic| topic.partitions);
        let partitions = match (command, rehearsed.map(|(outcome, _)| outcome.into_result())) {
            (command::Kind::CreateTopic(_), Ok(Ok(outcome::Kind::Topic(created)))) => created.partitions,
            (command::Kind::GrowTopic(grow), Ok(Ok(_))) => grow.partitions - present(grow.topic),
            (command::Kind::DeleteTopic(delete), Ok(Ok(_))) => present(delete.topic),
            _ => return Ok(()),
        };
        let overdraft = if is_strict { Overdraft::Once } else { Overdraft::Always };
        let delay_ms = self.services.buckets.charge(allowance, partitions as usize, overdraft);
        match self.quota {
            // The client needs this connection for the topics that it has.
            Quota::AutoCreations if delay_ms > 0 => count_throttled(Traffic::Mutation),
            _ => self.mute(allowance, delay_ms),
        }
        if is_strict && delay_ms > 0 {
            let (key, rate) = (Traffic::Mutation.key(), allowance.rate);
            let message = format!("this client is over its {key} of {rate} partitions a second; wait {delay_ms} ms");
            return Err(Failure::new(ResponseError::ThrottlingQuotaExceeded, message));
        }
        Ok(())
    }

    /// Of two quotas, the one that asks for longer holds.
    fn mute(&self, Allowance { traffic, rate, .. }: Allowance<'_>, delay_ms: u64) {
        if delay_ms == 0 {
            return;
        }
        count_throttled(traffic);
        let until = Instant::now() + Duration::from_millis(delay_ms);
        let mut mute = self.client.mute.lock();
        if mute.as_ref().is_none_or(|mute| mute.traffic == traffic || mute.until < until) {
            *mute = Some(Box::new(Mute { until, traffic, client_id: self.client_id.to_string(), rate }));
        }
    }

    fn byte_allowance(&self) -> Option<Allowance<'_>> {
        let (Quota::Requests(traffic) | Quota::Replies(traffic)) = self.quota else { return None };
        self.allowance(traffic)
    }

    fn allowance(&self, traffic: Traffic) -> Option<Allowance<'_>> {
        self.services.node.state().allowance(traffic, self.client.session.user(), &self.client_id)
    }
}

fn count_throttled(traffic: Traffic) {
    let label = match traffic {
        Traffic::Produce => "produce",
        Traffic::Fetch => "fetch",
        Traffic::Request => "request",
        Traffic::Mutation => "mutation",
        Traffic::Connection => "connection",
    };
    metrics::counter!("sakia_throttled_requests_total", "traffic" => label).increment(1);
}
