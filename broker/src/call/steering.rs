//! Which brokers a client is shown, and when it is sent to another.

use sakia_protocol::protocol::StrBytes;
use sakia_protocol::text;
use sakia_state::{Membership, NodeIds, Placement, State, Steering};

use super::Call;

impl Call {
    /// Produce and Fetch must send this client elsewhere: the broker is stopping, or the client's own zone has got a
    /// broker since it connected. Any broker serves any partition, so nothing else would make it look again.
    pub(crate) fn must_move(&self) -> bool {
        let home_is_back = |zone: &str| {
            let state = self.services.node.state();
            state.leader_epoch() > self.client.first_leader_epoch
                && state.members().any(|it| !it.draining && it.member.zone == zone && self.address_of(it).is_some())
        };
        self.services.is_handing_over()
            || self
                .zone()
                .is_some_and(|zone| zone != self.services.config.member.zone && !zone.is_empty() && home_is_back(zone))
    }

    /// The brokers among which this client's partitions are spread.
    pub(crate) fn steering<'state>(&self, state: &'state State, zone: Option<&str>) -> Steering<'state> {
        state.steering_on(&self.client.session.listener.name, zone)
    }

    /// The replicas that this client is shown.
    pub(crate) fn placement<'state>(&self, state: &'state State) -> Placement<'state> {
        state.placement(&self.client.session.listener.name, self.zone(), self.node_ids(state))
    }

    /// The ids under which this client is shown each broker.
    pub(crate) fn node_ids(&self, state: &State) -> NodeIds {
        if self.client.software.lock().sees_aliases { state.node_ids() } else { NodeIds::OWN }
    }

    /// The host and port at which this client reaches a broker, if that has the listener that the client came by.
    pub(crate) fn address_of(&self, member: &Membership) -> Option<(StrBytes, i32)> {
        member.member.endpoint(&self.client.session.listener.name).map(|at| (text(&at.host), at.port.cast_signed()))
    }

    /// The zone that the client names in its id, in Sakia's spelling or in one that people migrate with.
    pub(crate) fn zone(&self) -> Option<&str> {
        let mut words = self.client_id.split([',', ';', '&', ' ']);
        words.find_map(|word| {
            let (key, zone) = word.rsplit_once('=')?;
            let named =
                |name: &&str| key.strip_suffix(*name).is_some_and(|before| !before.ends_with(char::is_alphanumeric));
            ["zone", "ws_az", "diskless_az", "automq_az"].iter().any(named).then_some(zone)
        })
    }
}
