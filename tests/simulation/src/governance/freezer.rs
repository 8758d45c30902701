//! An operator who freezes whatever the other clients are at work on, and clears it after a while.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{OptionFuture, join, join_all};
use sakia_state::proto::permit::Action;
use sakia_state::proto::{Freeze, Permit, TopicScope, step};
use tokio::time::timeout;
use uuid::Uuid;

use super::steps::{approvers, signed, take, take_by_permit, unsigned};
use crate::clients::{Client, producer};
use crate::judge::{Place, Policy, Topic, check_ends};
use crate::run::Check;
use crate::world::{KEPT, World, until};

pub(super) async fn keep_freezing(world: &Arc<World>) {
    let uuid = world.witness.lock().state().topic_named(KEPT).map(|topic| topic.uuid);
    // An imported topic takes no writes anyway.
    let topic = uuid.filter(|_| world.source.is_none()).map(Uuid::from_u128);
    let place = topic.map(|id| Place { topic: Topic { name: KEPT, id, policy: Policy::Keep }, index: 0 });
    let freezers = (0..world.run.dice.within(1..3)).map(|number| async move {
        let mut client = Client::new(world, format!("freezer{number}")).with_long_timeout();
        while client.rest().await {
            freeze_a_while(&mut client, place).await;
        }
    });
    let repeating = place.map(|place| producer::repeat(Client::new(world, "repeater"), place));
    join(join_all(freezers), OptionFuture::from(repeating)).await;
}

fn any_scope(world: &World) -> TopicScope {
    let dice = &world.run.dice;
    let state = world.witness.lock().state();
    let mut names: Vec<&str> = state.topics().map(|topic| &*topic.name).chain([KEPT]).collect();
    // These have jobs at work on them, which a freeze must stop halfway.
    names.extend(world.plan.further_topics.iter().map(|(name, _)| *name));
    let name = dice.pick(&names);
    match dice.within(0..10) {
        0..3 => TopicScope { name: String::new(), is_prefix: true },
        3 if world.plan.rewind.undeletes => TopicScope { name: "back-".into(), is_prefix: true },
        3..6 => TopicScope { name: name[..dice.within(1..5) as usize].into(), is_prefix: true },
        _ => TopicScope { name: name.into(), is_prefix: false },
    }
}

async fn freeze_a_while(client: &mut Client, place: Option<Place>) -> Option<()> {
    let world = Arc::clone(&client.world);
    let run = &world.run;
    if world.plan.transactional_producers > 0 && run.dice.percent(50) {
        let is_open = || world.witness.lock().state().open_transactions().next().is_some();
        let _ = timeout(Duration::from_secs(2), until(is_open)).await;
    }
    let scope = any_scope(&world);
    let reason = format!("incident {}", run.dice.roll());
    let kind = step::Kind::Freeze(Freeze { scope: Some(scope.clone()), reason, ..Freeze::default() });
    let request = match approvers(client).0.first().filter(|_| run.dice.percent(60)) {
        Some(key) => signed(client, kind, key).await?,
        None => unsigned(kind),
    };
    let frozen = take(client, &request).await??.frozen?;
    let freeze = frozen.freeze.clone()?;
    let is_stored = freeze.slot <= world.witness.lock().state().slot().0;
    client.demand(is_stored, Check::Lost, format_args!("{freeze:?} is acknowledged, and not in the bucket"));
    if is_stored && !frozen.existed {
        let [before, after] = [freeze.slot - 1, freeze.slot].map(|slot| world.witness.lock().state_at(slot));
        client.demand(after.freezes().any(|it| it.slot == freeze.slot), Check::Lost, format_args!("no {freeze:?}"));
        check_ends(run, &frozen, &scope, &before, &after);
    }
    client.hang_up();
    let was_written = OptionFuture::from(place.map(|place| producer::write_one(client, place))).await;
    world.healed.run_until_cancelled(run.wait(0..run.dice.pick(&[300, 2000, 6000]))).await;
    while clear(client, &freeze).await.is_none() {
        client.rest().await.then_some(())?;
    }
    client.hang_up();
    if was_written == Some(false) && producer::write_one(client, place?).await {
        run.count("writes after a clear");
    }
    if request.signature.is_some() && !world.healed.is_cancelled() && take(client, &request).await?.is_none() {
        run.count("old signed freezes refused");
    }
    Some(())
}

/// It tries with less than may be needed first: nothing, then a signature, and then a permit.
pub(super) async fn clear(client: &mut Client, freeze: &Freeze) -> Option<()> {
    let kind = step::Kind::Clear(Freeze { scope: freeze.scope.clone(), slot: freeze.slot, ..Freeze::default() });
    if take(client, &unsigned(kind.clone())).await?.is_none() {
        client.world.run.count("clears refused");
        let request = signed(client, kind.clone(), approvers(client).0.first()?).await?;
        if take(client, &request).await?.is_none() {
            let TopicScope { name, is_prefix } = freeze.scope();
            take_by_permit(client, Permit { is_prefix: *is_prefix, ..Permit::of(Action::ClearFreeze, name) }, kind)
                .await?;
        }
    }
    let stands =
        client.world.witness.lock().state().freezes().any(|it| (&it.scope, it.slot) == (&freeze.scope, freeze.slot));
    client.demand(!stands, Check::Lost, format_args!("{freeze:?} is cleared, and stands"));
    Some(())
}
