//! Topics that come back under new names: deleted ones, and earlier states of live ones. Brokers die halfway.

use std::sync::Arc;

use sakia_protocol::ResponseError::{InvalidRequest, TopicAlreadyExists};
use sakia_protocol::rewind::{Action, RewindRequest};
use sakia_state::proto::Undelete;
use uuid::Uuid;

use super::moment::stretches;
use super::{ask, cuts, request, until};
use crate::clients::{Client, admin};
use crate::run::Check;
use crate::world::World;

pub(super) async fn keep_undeleting(world: &Arc<World>) {
    let dice = &world.run.dice;
    let mut client = Client::new(world, "undeleter").with_long_timeout();
    for number in 0.. {
        if !(client.rest().await && client.rest().await) {
            return;
        }
        let new_name = format!("back-{number}");
        let live = dice.pick(&stretches(world, &world.witness.lock().state())).place.topic.name;
        let wanted = match dice.within(0..4) {
            0 | 3 if world.plan.churns_topics => request(Action::Undelete, "churn"),
            1 if world.plan.rewind.cuts => {
                RewindRequest { at_cut: Some(dice.pick(&cuts::BY_HAND).into()), ..request(Action::Undelete, live) }
            }
            _ => RewindRequest { at_entry: Some(world.any_late_slot()), ..request(Action::Undelete, live) },
        };
        let wanted = RewindRequest { new_name: Some(new_name.clone()), ..wanted };
        let answer = ask(&mut client, &wanted, &[TopicAlreadyExists, InvalidRequest]).await;
        let Some(undelete) = world.witness.lock().undelete_as(&new_name) else {
            client.demand(answer.is_err(), Check::Lost, format_args!("{new_name} was begun in no entry"));
            continue;
        };
        let entry = undelete.slot + u64::from(undelete.until_deletion);
        let is_as_asked = undelete.source_name == wanted.name && wanted.at_entry.is_none_or(|it| it == entry);
        client.demand(is_as_asked, Check::Lost, format_args!("{wanted:?} begins {undelete:?}"));
        if bring_back(&mut client, &undelete).await.is_none() {
            world.run.count("undeletes given up");
            let was_pinned = world.witness.lock().was_pinned(&undelete.pin_name());
            client.demand(!was_pinned, Check::Lost, format_args!("{new_name} was pinned, and has not come back"));
        }
    }
}

/// Waits for the topic, reads it and deletes it.
async fn bring_back(client: &mut Client, undelete: &Undelete) -> Option<()> {
    let world = Arc::clone(&client.world);
    let newest = || world.witness.lock().state();
    let is_on_its_way = || newest().is_undeleting(undelete.topic_id());
    if world.run.dice.percent(40) {
        world.run.wait(0..world.plan.tier_interval.as_millis() as u64).await;
        if let Some(sequencer) = world.sequencer().filter(|_| is_on_its_way() && !world.healed.is_cancelled()) {
            world.run.count("brokers killed in an undelete");
            sequencer.process.kill();
        }
    }
    until(|| !is_on_its_way()).await;
    let state = newest();
    let topic = state.topic_named(undelete.name())?;
    let moment = world.witness.lock().state_at(undelete.slot);
    for mut stretch in stretches(&world, &moment).into_iter().filter(|it| it.place.topic.name == undelete.source_name) {
        if undelete.until_deletion {
            // The entry that deleted it may have appended to it first.
            let end = state.log(topic.partition(stretch.place.index)?).map_or(0, |log| log.end().0);
            stretch.end = stretch.end.max(world.ledger.lock().end(stretch.place)).max(end);
            world.run.count("deleted topics brought back");
        }
        stretch.check_bounds(&world, &state, topic.id);
        stretch.read(client, topic.uuid).await;
    }
    world.run.count("undeletes");
    admin::delete(client, Uuid::from_u128(topic.uuid)).await;
    Some(())
}
