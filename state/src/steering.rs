//! Which broker a client is sent to: a pure function of membership, partition and the client's zone (R11).

use std::collections::BTreeSet;

use crate::members::ALIAS_STRIDE;
use crate::{Membership, PartitionId, State};

/// Aliases never make the cluster's node ids more than this, since librdkafka runs a thread for each.
pub const NODE_IDS_MAX: u32 = 256;

/// The first of the ids that fill a list of replicas when brokers run out. No broker or alias has one.
const FIRST_RESERVED_ID: i32 = 1_000_000_001;
const _: () = assert!(NODE_IDS_MAX.cast_signed() * ALIAS_STRIDE < FIRST_RESERVED_ID);

/// The node ids under which one client is shown each broker. A client opens a connection for each id that it uses.
#[derive(Debug, Clone, Copy)]
pub struct NodeIds {
    each_max: u32,
}

/// The brokers among which one client's partitions are spread.
#[derive(Debug)]
pub struct Steering<'state> {
    candidates: Vec<&'state Membership>,
}

/// The replicas that one client is shown.
#[derive(Debug)]
pub struct Placement<'state> {
    client: Steering<'state>,
    zones: Vec<Steering<'state>>,
    everywhere: Steering<'state>,
    ids: NodeIds,
}

impl State {
    pub(crate) fn zones(&self) -> BTreeSet<&str> {
        self.members().map(|it| it.member.zone.as_str()).filter(|zone| !zone.is_empty()).collect()
    }

    /// For a client of this listener and zone, which knows the brokers by `ids`.
    pub fn placement(&self, listener: &str, zone: Option<&str>, ids: NodeIds) -> Placement<'_> {
        Placement {
            client: self.steering_on(listener, zone),
            zones: self.zones().into_iter().map(|zone| self.steering_on(listener, Some(zone))).collect(),
            everywhere: self.steering_on(listener, None),
            ids,
        }
    }

    /// Steers to the brokers of `zone`; if it has none, to all. Draining brokers count only when no other is left.
    pub fn steering(&self, zone: Option<&str>) -> Steering<'_> {
        self.steering_among(zone, |_| true)
    }

    /// As [`State::steering`], for a client that can reach only the brokers that have this listener.
    pub fn steering_on(&self, listener: &str, zone: Option<&str>) -> Steering<'_> {
        self.steering_among(zone, |member| member.member.endpoint(listener).is_some())
    }

    /// Each broker's own id and its aliases. Their limit changes only when the cluster passes a power of two, so as a
    /// rule a broker that joins or leaves does not disturb the others' connections.
    pub fn node_ids(&self) -> NodeIds {
        NodeIds { each_max: (NODE_IDS_MAX as usize / self.members.live.len().next_power_of_two()).max(1) as u32 }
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

impl Placement<'_> {
    /// So many distinct ids, or none if there is no leader. After the leader come the leaders in the other zones,
    /// because some consumers follow a preferred read replica only to a listed one. Then come the other brokers, and
    /// last the reserved ids.
    pub fn replicas(&self, partition: PartitionId, factor: i32) -> Vec<i32> {
        let Some(leader) = self.client.leader(partition) else { return Vec::new() };
        let in_zones = rotated(&self.zones, partition).filter_map(|zone| zone.leader(partition));
        let others = rotated(&self.everywhere.candidates, partition).copied();
        let brokers = [leader].into_iter().chain(in_zones).chain(others);
        let count = factor.max(1) as usize;
        let mut replicas = Vec::with_capacity(count);
        for id in brokers.map(|broker| self.ids.leading(broker, partition)).chain(FIRST_RESERVED_ID..) {
            if !replicas.contains(&id) {
                replicas.push(id);
            }
            if replicas.len() == count {
                break;
            }
        }
        replicas
    }
}

impl NodeIds {
    /// No aliases.
    pub const OWN: NodeIds = NodeIds { each_max: 1 };

    /// The broker's own comes first.
    pub fn of(self, member: &Membership) -> impl Iterator<Item = i32> {
        (0..self.count(member)).map(|number| node_id(member, number))
    }

    /// The id under which `leader` leads the partition. They take turns, since the fullest connection sets the pace.
    pub fn leading(self, leader: &Membership, partition: PartitionId) -> i32 {
        node_id(leader, (turn(partition) % u64::from(self.count(leader))) as u32)
    }

    fn count(self, member: &Membership) -> u32 {
        self.each_max.min(member.member.aliases.saturating_add(1))
    }
}

/// It rises by one from each partition of a topic to the next.
fn turn(partition: PartitionId) -> u64 {
    (mix(partition.topic.0) >> 1) + u64::from(partition.index.cast_unsigned())
}

/// All of the items, beginning with the one whose turn it is.
fn rotated<T>(items: &[T], partition: PartitionId) -> impl Iterator<Item = &T> {
    let (before, from) = items.split_at((turn(partition) % items.len().max(1) as u64) as usize);
    from.iter().chain(before)
}

fn node_id(member: &Membership, number: u32) -> i32 {
    member.node_id().saturating_add(number.cast_signed() * ALIAS_STRIDE)
}

/// The SplitMix64 finaliser. Brokers of different releases must agree on it.
pub fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}
