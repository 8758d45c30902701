//! The tools that explore a bus. They read the model's table, and so work for any producer that follows the convention.
//!
//! | module | tools |
//! |---|---|
//! | `tree`, `decode`, `types` | `tree`; `echo` and `get`; `schema` |
//! | `field`, `diff` | those two |
//! | `cutover`, `retired` | those two |
//! | `places`, `topology` | `bases` and `scout`; `topology` |
//! | `bench`, `bundle` | those two |

mod bench;
mod bundle;
mod cutover;
mod decode;
mod diff;
mod field;
mod places;
mod retired;
mod topology;
mod tree;
mod types;

use std::collections::BTreeSet;

pub use self::bench::Bench;
pub use self::bundle::{bundle, bundle_key, check_bundle};
pub use self::cutover::{TopicCutover, base_cutover};
pub use self::decode::{Compile, Decoder};
pub use self::diff::{diff_producers, diff_recordings};
pub use self::field::FieldWatch;
pub use self::places::{bases, scouted};
pub use self::retired::retired;
pub use self::topology::topology;
pub use self::tree::tree;
pub use self::types::types;
use super::{Fault, Findings, why};
use crate::keys::{ProducerId, clip};
use crate::model::Model;
use crate::model::table::Lack;
use crate::report::explored::Explored;

/// A check that found nothing is clean only if the whole window was seen.
fn explored<T>(model: &Model, checks: impl IntoIterator<Item = (Fault, Findings)>, found: T) -> Explored<T> {
    let check = |(fault, mut findings): (Fault, Findings)| {
        findings.gaps = match model.why_unobservable() {
            Some(reason) => vec![reason],
            None => [model.blind_spots(), findings.gaps].concat(),
        };
        let mut seen = BTreeSet::new();
        findings.gaps.retain(|gap| seen.insert(gap.clone()));
        findings.check(fault)
    };
    Explored { diagnosis: checks.into_iter().map(check).collect::<Vec<_>>().into(), dropped: model.missed(), found }
}

/// As [`explored`], for a tool that must have heard everyone who could send on its keys.
fn explored_fully<T>(model: &Model, checks: impl IntoIterator<Item = (Fault, Findings)>, found: T) -> Explored<T> {
    let unheard = model.unheard();
    let doubted = |(fault, findings): (_, Findings)| {
        (fault, Findings { gaps: [&unheard[..], &findings.gaps].concat(), ..findings })
    };
    explored(model, checks.into_iter().map(doubted), found)
}

fn unknown_registry(id: &ProducerId, lack: Lack) -> String {
    format!("the registry of {id} is unknown, as {lack}")
}

/// The gap of a tool whose selector met nothing.
fn nothing_heard(model: &Model) -> Findings {
    Findings::gap(format!("nothing was heard on {}", clip(&model.table.selector.0.join(" or "))))
}

/// The one producer that a user means. A broker has the names that `why broker` takes too.
fn producer_called<'model>(model: &'model Model, name: &str) -> Result<&'model ProducerId, String> {
    model.why_unobservable().map_or(Ok(()), Err)?;
    let node_id = model.fleet().ok().and_then(|fleet| Some(why::broker(&fleet, name).ok()?.node_id));
    let is_meant = |id: &&ProducerId| id.is_called(name) || node_id.is_some() && id.node_id() == node_id;
    match model.table.present(model.base()).map(|(id, _)| id).filter(is_meant).collect::<Vec<_>>()[..] {
        [id] => Ok(id),
        [] => Err(format!("nothing called {:?} is heard; sakia fleet tree --depth 4 lists the producers", clip(name))),
        ref several => Err(format!("{:?} could be {}; give one of those", clip(name), super::some_of(several.iter()))),
    }
}
