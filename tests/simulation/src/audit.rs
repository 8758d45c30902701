//! The audit chain at the end of a run, read as `sakia audit --trust-key --expect-tip` reads it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sakia_state::State;
use sakia_state::signing::SigningKey;
use sakia_wal::bucket::BucketError;
use sakia_wal::journal::{AuditSigner, Journal, TipName};

use crate::run::Check;
use crate::world::World;

/// The same for every broker. A chain that begins at format 1 is not signed.
pub(crate) fn signer(world: &World) -> Option<AuditSigner> {
    let is_wanted = world.plan.signs_audit && world.plan.held_percent == 0;
    let key = is_wanted.then(|| SigningKey::from_seed(&[0; 32])).flatten()?;
    Some(AuditSigner { key: Arc::new(key), trusted: Vec::new(), accepted: None, checked: None })
}

/// The chain has every event of the journal, and the tip of any earlier moment. A signature vouches for each event
/// unless the cluster has changed hands while that waited.
pub(crate) async fn check(world: &World, journal: &Journal, state: &State) -> Result<(), BucketError> {
    let run = &world.run;
    let Some(signer) = signer(world).filter(|_| state.audit().tip().objects > 0) else { return Ok(()) };
    let states: Vec<_> = (0..=state.slot().0).map(|slot| world.witness.lock().state_at(slot)).collect();
    let mut events = BTreeMap::new();
    for (before, after) in states.iter().zip(&states[1..]) {
        for event in after.audit().waiting().filter(|event| event.sequence <= state.audit().tip().events) {
            let (_, terms) = events.entry(event.sequence).or_insert_with(|| (event, BTreeSet::new()));
            terms.extend([before, after].map(|state| state.takeovers().max()));
        }
    }
    let earlier = run.dice.pick(&states);
    let expected = Some(TipName::from(earlier.audit().tip())).filter(|tip| tip.number > 0);
    let trusted = [signer.key.public()];
    let checked = journal.check_audit(Some(state.audit()), &trusted, expected, |event, is_vouched| {
        let known = events.remove(&event.sequence).filter(|(known, _)| **known == event);
        run.demand(known.is_some(), Check::Unsigned, format_args!("the journal has never had {event:?}"));
        let is_excused = known.is_some_and(|(_, terms)| terms.len() > 1);
        run.demand(is_vouched || is_excused, Check::Unsigned, format_args!("nothing vouches for {event:?}"));
        run.count(if is_vouched { "audit events vouched for" } else { "audit events of a former sequencer" });
    });
    let (damage, doubts) = checked.await?;
    let is_whole = damage.is_empty() && doubts.is_empty() && events.is_empty();
    run.demand(is_whole, Check::Unsigned, format_args!("the chain has {damage:?} {doubts:?}, and lacks {events:?}"));
    Ok(())
}
