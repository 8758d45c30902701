//! Which broker a client is sent to: a pure function of membership, partition and the client's zone (R11).

use crate::{Membership, PartitionId, State};

/// The brokers among which one client's partitions are spread.
#[derive(Debug)]
pub struct Steering<'state> {
    candidates: Vec<&'state Membership>,
}

impl State {
    /// Steers to the brokers of `zone`; if it has none, to all. Draining brokers count only when no other is left.
    pub fn steering(&self, zone: Option<&str>) -> Steering<'_> {
        self.steering_among(zone, |_| true)
    }

    /// As [`State::steering`], for a client that can reach only the brokers that have this listener.
    pub fn steering_on(&self, listener: &str, zone: Option<&str>) -> Steering<'_> {
        self.steering_among(zone, |member| member.member.endpoint(listener).is_some())
    }

    fn steering_among(&self, zone: Option<&str>, reachable: impl Fn(&&Membership) -> bool) -> Steering<'_> {
        let in_zone = |member: &Membership| zone.is_some_and(|zone| member.member.zone == zone);
        let merit = |member: &Membership| (!member.draining, in_zone(member));
        let best = self.members().filter(&reachable).map(merit).max();
        Steering {
            candidates: self.members().filter(&reachable).filter(|member| Some(merit(member)) == best).collect(),
        }
    }
}

impl<'state> Steering<'state> {
    pub fn leader(&self, partition: PartitionId) -> Option<&'state Membership> {
        self.owner(mix(partition.topic.0) ^ u64::from(partition.index.cast_unsigned()))
    }

    /// Rendezvous hashing: a broker that joins or leaves moves only the keys that it wins or held.
    pub fn owner(&self, key: u64) -> Option<&'state Membership> {
        let key = mix(key);
        let score = |member: &&Membership| (mix(key ^ mix(member.node_id().cast_unsigned().into())), member.session);
        self.candidates.iter().copied().max_by_key(score)
    }
}

/// The SplitMix64 finaliser. Brokers of different releases must agree on it.
fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}
