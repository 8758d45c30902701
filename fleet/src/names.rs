//! What is left of each document for a reader that nobody has checked: totals, and no names.
//!
//! The text of an error goes too, since it may quote anything.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::keys::{self, Class, Parsed};
use crate::observation::{Observation, Sample, Seen, Via};
use crate::registry::{self, Kind};
use crate::report::documents::{Alert, Health, Inventory};

/// It is not left empty, which a tool of an older release would take for "no group is behind".
const NAME: &str = "(name withheld)";
const CAUSE: &str = "the cause is withheld here, and is in the broker's log";
/// What a tool says in the place of a name.
pub(crate) const WITHHELD: &str = "names are withheld here, as the cluster has logins and a port on the way checks \
    nobody; give the Zenoh port mutual TLS and the HTTP port a token, or keep them on loopback";

/// Sakia's own words in a reason, without the error that follows the colon.
pub fn without_cause(reason: &str) -> &str {
    reason.split_once(':').map_or(reason, |(own, _)| own)
}

/// `None` if nothing of it may be shown.
pub(crate) fn withhold(kind: Kind, payload: &[u8]) -> Option<Vec<u8>> {
    match kind {
        Kind::Topic | Kind::Group => None,
        Kind::Health => Some(edited(payload, health)),
        Kind::Inventory => Some(edited(payload, inventory)),
        Kind::Alert => Some(edited(payload, |alert: &mut Alert| alert.message = CAUSE.into())),
        Kind::Sensor | Kind::Traffic | Kind::Store | Kind::Takeover | Kind::Membership => Some(payload.to_vec()),
    }
}

/// What an observer would have seen at a port that withholds names. A subject of a newer release may hold any.
pub fn without_names(base: &str, Observation { t_us, seen }: Observation) -> Observation {
    let shown = |sample: Sample| match keys::parse(base, &sample.key) {
        Parsed::Ours { class, subject, .. } if class != Class::Rpc && sample.via != Via::Token => {
            let bytes = withhold(registry::find(class, subject)?.kind, &sample.bytes)?;
            Some(Sample { bytes, ..sample })
        }
        _ => Some(sample),
    };
    let seen = match seen {
        Seen::Sample(sample) => shown(sample).map_or(Seen::Tick, Seen::Sample),
        other => other,
    };
    Observation { t_us, seen }
}

/// A payload that breaks its schema becomes an empty one, which does too.
fn edited<T: Serialize + DeserializeOwned>(payload: &[u8], edit: fn(&mut T)) -> Vec<u8> {
    let Ok(mut document) = serde_json::from_slice(payload) else { return Vec::new() };
    edit(&mut document);
    serde_json::to_vec(&document).unwrap_or_default()
}

fn health(health: &mut Health) {
    health.not_ready = health.not_ready.as_deref().map(|reason| without_cause(reason).into());
    for cause in health.store.trouble.iter_mut().chain(&mut health.gc.error) {
        *cause = CAUSE.into();
    }
    for id in ["producer-held-back", "import-failing", "import-stopped"] {
        health.findings.get_mut(id).into_iter().for_each(|evidence| *evidence = without_cause(evidence).into());
    }
    for damage in &mut health.damaged {
        damage.reason = CAUSE.into();
        damage.topics.clear();
    }
}

/// The counts of what was listed stay, so a tool of an older release sees a gap and not an empty cluster.
fn inventory(inventory: &mut Inventory) {
    inventory.names_withheld = true;
    let groups = inventory.lag_max_group.iter_mut().chain(&mut inventory.lag_possible_max_group);
    for name in groups.chain(inventory.transactions.iter_mut().map(|transaction| &mut transaction.id)) {
        *name = NAME.into();
    }
    for import in &mut inventory.imports {
        import.topic = NAME.into();
        import.reason.iter_mut().for_each(|reason| *reason = CAUSE.into());
    }
}
