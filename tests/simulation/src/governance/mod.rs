//! Operators who freeze topics and approve losses among the faults. The witness judges what they achieve.
//!
//! | module | holds |
//! |---|---|
//! | `steps` | the approvers' keys, and asking, signing, proposing and approving |
//! | `freezer` | an operator who sets and clears freezes |
//! | `destroyer` | one who wants guarded data gone, with permits and without |

mod destroyer;
mod freezer;
mod steps;

use std::sync::Arc;

use futures::future::{OptionFuture, join, join_all};
use sakia_state::proto::Policy;

use self::freezer::keep_freezing;
use crate::clients::Client;
use crate::world::{World, can_begin, until};

/// Ends when everything has healed, and no freeze or policy is left.
pub(crate) async fn among_faults(world: &Arc<World>) {
    let plan = world.plan.governance;
    if (!plan.freezes && plan.destroyers == 0) || !can_begin(world).await {
        return;
    }
    world.outside.start(keep_lifting(Arc::clone(world)));
    let destroyers = (0..plan.destroyers).map(|number| destroyer::work(world, number));
    join(OptionFuture::from(plan.freezes.then(|| keep_freezing(world))), join_all(destroyers)).await;
    until(|| is_lifted(world)).await;
}

pub(crate) fn is_lifted(world: &World) -> bool {
    let state = world.witness.lock().state();
    state.freezes().next().is_none() && state.policy().approvers.is_empty()
}

/// Once everything has healed, ends the policy and clears every freeze. It stays, as a step may yet arrive late.
pub(crate) async fn keep_lifting(world: Arc<World>) {
    world.healed.cancelled().await;
    let mut client = Client::new(&world, "lifter").with_long_timeout();
    loop {
        until(|| !is_lifted(&world)).await;
        let state = world.witness.lock().state();
        match state.freezes().next() {
            Some(freeze) => freezer::clear(&mut client, freeze).await,
            None => steps::change_policy(&mut client, Policy::default()).await,
        };
        client.back_off().await;
    }
}
