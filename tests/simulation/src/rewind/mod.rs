//! Going back in time among the faults. What comes back must be what the clients were told at that moment.
//!
//! | module | holds |
//! |---|---|
//! | `cuts` | an operator who takes, defines and deletes cuts |
//! | `undelete` | one who brings topics back |
//! | `forks` | clusters that begin at a moment of another: forks, their forks, and restores of a cut |
//! | `commands` | the commands that make, release and verify those |
//! | `moment` | reading a partition as it was |

mod commands;
mod cuts;
mod forks;
mod moment;
mod undelete;

use std::sync::Arc;
use std::time::Duration;

use futures::future::{OptionFuture, join3};
use sakia_protocol::ResponseError::{self, KafkaStorageError, RequestTimedOut};
use sakia_protocol::rewind::{Action, RewindRequest, RewindResponse};
use tokio::time::timeout;

use crate::clients::Client;
use crate::run::Check;
use crate::world::{World, can_begin, until};

const COLLECTION_TIMEOUT: Duration = Duration::from_secs(45);
const PASSING: [ResponseError; 2] = [RequestTimedOut, KafkaStorageError];

/// Goes on until everything has healed, and then finishes what it has begun.
pub(crate) async fn among_faults(world: &Arc<World>) {
    let plan = world.plan.rewind;
    if !can_begin(world).await {
        return;
    }
    let cutting = OptionFuture::from(plan.cuts.then(|| cuts::keep_cutting(world)));
    let undeleting = OptionFuture::from(plan.undeletes.then(|| undelete::keep_undeleting(world)));
    join3(cutting, undeleting, forks::keep_forking(world)).await;
}

/// A pinned cut must be whole after the history has passed it. Then every pin goes, and must leave nothing behind.
pub(crate) async fn finish(world: &Arc<World>) {
    forks::restore_a_pinned_cut(world).await;
    // One that stays must not keep the cluster from coming to rest.
    let has_cuts = world.witness.lock().state().cuts().next().is_some();
    if has_cuts && world.run.dice.percent(70) {
        cuts::delete_all(world).await;
    }
    until(|| world.witness.lock().state().undeletes().next().is_none()).await;
    clear_pins(world).await;
}

/// Releases the pins of forks that were begun and given up. Then only wanted pins may stand, or keep anything.
async fn clear_pins(world: &Arc<World>) {
    let pins = world.witness.lock().pin_names();
    for pin in pins.iter().filter(|pin| pin.starts_with("fork-")) {
        commands::release(world, pin).await;
    }
    let limit = world.run.after_lost_reads(COLLECTION_TIMEOUT);
    let _ = timeout(limit, until(|| world.witness.lock().left_of_pins().is_empty())).await;
    let witness = world.witness.lock();
    let left = witness.left_of_pins();
    world.run.demand(left.is_empty(), Check::Leaked, format_args!("this is left of pins: {left:?}"));
}

fn request(action: Action, name: &str) -> RewindRequest {
    RewindRequest { action: action.into(), name: name.into(), ..RewindRequest::default() }
}

/// Asks until the answer is a success or one of `refusals`, or a freeze or a policy refuses. An earlier attempt may yet take effect.
async fn ask(
    client: &mut Client,
    request: &RewindRequest,
    refusals: &[ResponseError],
) -> Result<RewindResponse, ResponseError> {
    loop {
        if let Some(response) = client.call(0, request).await {
            let what = format!("{:?} {} {}", request.action(), request.name, response.error_message);
            let is_due = || match request.action() {
                Action::Undelete => request.new_name.as_ref().is_some_and(|name| client.was_frozen(name)),
                action => action == Action::DeleteCut && client.had_policy(),
            };
            match client.error_under(&what, response.error_code as i16, &[refusals, &PASSING].concat(), is_due) {
                None => return Ok(response),
                Some(error) if PASSING.contains(&error) => client.back_off().await,
                Some(refusal) => return Err(refusal),
            }
        }
    }
}
