//! Cuts, by hand and periodic. Each must hold all that was acknowledged before it, and split no transaction.

use std::collections::BTreeMap;
use std::sync::Arc;

use sakia_protocol::ResponseError::ResourceNotFound;
use sakia_protocol::rewind::{Action, Cut, RewindRequest};

use super::moment::stretches;
use super::{ask, request};
use crate::clients::Client;
use crate::judge::{CutOffsets, Place};
use crate::run::Check;
use crate::world::{KEPT, World};

pub(super) const BY_HAND: [&str; 2] = ["first", "second"];
const PERIODIC: &str = "periodic";

fn any_cut(client: &Client, action: Action, name: &str) -> RewindRequest {
    let topics = client.dice().percent(30).then(|| KEPT.into());
    RewindRequest { topics: topics.into_iter().collect(), pin: client.dice().percent(60), ..request(action, name) }
}

pub(super) async fn keep_cutting(world: &Arc<World>) {
    let dice = &world.run.dice;
    let mut client = Client::new(world, "cutter").with_long_timeout();
    let keep = dice.within(1..4) as u32;
    if dice.percent(60) {
        let every_ms = dice.within(1000..4000) as i64;
        let define = RewindRequest { every_ms, keep, ..any_cut(&client, Action::DefineCut, PERIODIC) };
        let _ = ask(&mut client, &define, &[]).await;
    }
    let mut seen = Vec::new();
    while client.rest().await && client.rest().await {
        let name = dice.pick(&BY_HAND);
        let step = match dice.within(0..6) {
            0 => request(Action::DeleteCut, name),
            1 | 2 => request(Action::ShowCut, PERIODIC),
            _ => any_cut(&client, Action::TakeCut, name),
        };
        let before = world.witness.lock().state();
        let places: Vec<Place> = stretches(world, &before).iter().map(|it| it.place).collect();
        let acknowledged = world.ledger.lock().acknowledged(&places);
        let Ok(response) = ask(&mut client, &step, &[ResourceNotFound]).await else { continue };
        let Some(cut) = response.cuts.first().filter(|_| step.action() != Action::DeleteCut) else { continue };
        let offsets = offsets_of(world, cut);
        if step.action() == Action::TakeCut {
            world.ledger.lock().check_cut_holds(&offsets, &acknowledged);
        }
        world.run.count(if cut.name == PERIODIC { "periodic cuts" } else { "cuts by hand" });
        seen.push(offsets);
        let kept = before.cuts().filter(|cut| cut.name == PERIODIC).count();
        client.demand(kept <= keep as usize, Check::Leaked, format_args!("{kept} periodic cuts, and not {keep}"));
    }
    // By now it is known of most transactions how they ended.
    seen.iter().for_each(|offsets| world.ledger.lock().check_cut_splits_nothing(offsets));
}

/// They must be those of the state after its entry.
fn offsets_of(world: &World, cut: &Cut) -> CutOffsets {
    let moment = world.witness.lock().state_at(cut.entry);
    let mut offsets = BTreeMap::new();
    for stretch in stretches(world, &moment) {
        let place = stretch.place;
        let topic = cut.topics.iter().find(|topic| topic.name == place.topic.name);
        if topic.is_none() && !cut.has_all_topics {
            continue;
        }
        let end = topic.and_then(|topic| topic.ends.get(place.index as usize).copied());
        world.run.demand(end == Some(stretch.end), Check::Lost, format_args!("a cut ends {place} at {end:?}"));
        let open = topic.iter().flat_map(|topic| &topic.open).filter(|open| open.partition == place.index);
        offsets.insert(place, (end.unwrap_or(0), open.map(|open| open.first_offset).collect()));
    }
    offsets
}

pub(super) async fn delete_all(world: &Arc<World>) {
    let mut client = Client::new(world, "cutter").with_long_timeout();
    for name in BY_HAND.into_iter().chain([PERIODIC]) {
        let _ = ask(&mut client, &request(Action::DeleteCut, name), &[ResourceNotFound]).await;
    }
}
