//! Whether what was heard came from the cluster's members.

use super::{Fault, Findings, data};
use crate::model::{Model, Rule};

pub(super) const FORGED: Fault = Fault {
    id: "health-forged",
    remedy: "Something else publishes in a broker's name. Stop it, or shut it out with mutual TLS in --zenoh-config.",
};

/// It is a note, and never fires.
pub(super) const SYNTHETIC: Fault = Fault { id: "traffic-synthetic", remedy: "" };

const NO_ROOT: &str = "nothing here proves whose health is heard, as the other end is a router, a replay or a broker \
    of an older release";

pub(super) fn forged(model: &Model) -> Findings {
    match model.hears_proof() {
        true => [data::violations(model, Rule::Proof), unproven(model)].into_iter().collect(),
        false => [data::violations(model, Rule::Proof), Findings::not_asked(NO_ROOT)].into_iter().collect(),
    }
}

pub(super) fn synthetic(model: &Model) -> Findings {
    match model.synthetic_samples() {
        0 => model.why_unobservable().map(Findings::gap).unwrap_or_default(),
        count => Findings::fine(format!("{count} samples say that they are made up, as for a rehearsal")),
    }
}

/// A gap for each broker of which only health without proof is heard.
pub(super) fn unproven(model: &Model) -> Findings {
    let mut brokers = model.unproven_brokers().peekable();
    if brokers.peek().is_some() && !model.hears_proof() {
        return Findings::gap(format!(
            "{NO_ROOT}; connect to a broker, or if nobody else can publish give --trust-bus"
        ));
    }
    let gap =
        |id| format!("the health of broker {id} is not proved to be a member's: it is forged, or of an older release");
    brokers.map(gap).map(Findings::gap).collect()
}
