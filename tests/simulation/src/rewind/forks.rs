//! Clusters that begin at a moment of another, with brokers and faults of their own, while their parent goes on.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::{OptionFuture, join_all, join4};
use sakia_archive::ArchiveError;
use sakia_protocol::rewind::Action;
use sakia_state::State;
use sakia_state::proto::fork_fact::Phase;
use tokio::time::timeout;

use super::commands::{self, Made, Order};
use super::moment::{Stretch, stretches};
use super::{COLLECTION_TIMEOUT, ask, clear_pins, request, until};
use crate::clients::{Client, producer};
use crate::judge::check_inherited;
use crate::run::Check;
use crate::world::{KEPT, World};
use crate::{faults, governance};

/// Records, and the cluster whose clients wrote them.
type Layer = (Arc<World>, Vec<Stretch>);

struct Child {
    world: Arc<World>,
    pin: Option<String>,
    inherited: Vec<Layer>,
    /// Its own records begin where these logs end.
    first: Arc<State>,
}

impl Drop for Child {
    fn drop(&mut self) {
        self.world.outside.kill();
        self.world.instances().iter().for_each(|instance| instance.process.kill());
        self.world.dissolve();
    }
}

pub(super) async fn keep_forking(world: &Arc<World>) {
    join_all((0..world.plan.rewind.forks).map(|_| fork_some_time(world, None))).await;
}

/// `elder` is the parent itself, if that is a fork too.
async fn fork_some_time(parent: &Arc<World>, elder: Option<&Child>) {
    let run = &parent.run;
    parent.healed.run_until_cancelled(run.wait(0..parent.plan.faults_last.as_millis() as u64 / 2)).await;
    loop {
        let order = any_order(parent);
        let before = parent.witness.lock().state().slot().0;
        match commands::make(parent, &order).await {
            Ok(made) => {
                let is_as_asked =
                    order.entry.map_or(order.cut.is_some() || made.entry >= before, |it| it == made.entry);
                run.demand(is_as_asked, Check::Lost, format_args!("{order:?} gives entry {}", made.entry));
                return Box::pin(Child::found(parent, elder, &order, made).live()).await;
            }
            Err(error @ ArchiveError::Bucket(_)) => return run.fail(Check::Broke, format_args!("{order:?}: {error}")),
            Err(refusal) => run.trace("forker", format_args!("{order:?}: {refusal}")),
        }
        run.count("forks refused");
        run.wait(100..1000).await;
    }
}

fn any_order(parent: &World) -> Order {
    let dice = &parent.run.dice;
    let cuts: Vec<String> = parent.witness.lock().state().cuts().map(|cut| cut.full_name()).collect();
    let order = Order {
        is_fork: true,
        topics: dice.percent(25).then(|| KEPT.into()).into_iter().collect(),
        ..Order::default()
    };
    match dice.within(0..4) {
        0 => order,
        1 if !cuts.is_empty() => Order { cut: Some(dice.pick(&cuts)), ..order },
        _ => Order { entry: Some(parent.any_late_slot()), ..order },
    }
}

/// The oldest one, once a floor has passed it.
pub(super) async fn restore_a_pinned_cut(world: &Arc<World>) {
    let oldest = || world.witness.lock().state().cuts().filter(|cut| cut.pin).min_by_key(|cut| cut.slot).cloned();
    let Some(cut) = oldest() else { return };
    until(|| world.witness.lock().floor().0 > cut.slot).await;
    commands::verify(world).await;
    let order = Order { cut: Some(cut.full_name()), ..Order::default() };
    match commands::make(world, &order).await {
        Ok(made) => {
            world.run.demand(made.entry == cut.slot, Check::Lost, format_args!("{order:?} gives entry {}", made.entry));
            let copy = Child::found(world, None, &order, made);
            copy.world.heal();
            copy.world.orphaned.cancel();
            copy.read().await;
            world.run.count("pinned cuts restored after their history");
        }
        // Its definition may have let it go meanwhile.
        Err(error) => world.run.demand(oldest() != Some(cut), Check::Lost, format_args!("{order:?}: {error}")),
    }
}

impl Child {
    /// Compares the new store with the parent's moment, and starts its brokers.
    fn found(parent: &Arc<World>, elder: Option<&Child>, order: &Order, made: Made) -> Child {
        let world = parent.descendant();
        let root = parent.ancestors.last().unwrap_or(parent);
        let run = &world.run;
        let first = Arc::clone(&made.first.state);
        let moment = parent.witness.lock().state_at(made.entry);
        let after = order.cut.as_ref().map(|_| parent.witness.lock().state_at(made.entry + 1));
        let cut = after.iter().flat_map(|it| it.cuts()).find(|it| Some(it.full_name()) == order.cut);
        let names = |state: &State| state.topics().map(|topic| topic.name.to_string()).collect::<BTreeSet<_>>();
        let mut wanted = names(&moment);
        wanted.retain(|name| order.topics.is_empty() || order.topics.contains(name));
        wanted.retain(|name| cut.is_none_or(|cut| cut.topics.iter().any(|topic| topic.name == *name)));
        run.demand(names(&first) == wanted, Check::Lost, format_args!("{order:?} gives {:?}", names(&first)));

        check_inherited(run, &moment, &first);

        let mut inherited = match elder {
            Some(elder) => elder.layers(&moment),
            None => vec![(Arc::clone(root), stretches(root, &moment))],
        };
        inherited.iter_mut().for_each(|(_, all)| all.retain(|it| wanted.contains(it.place.topic.name)));
        for stretch in stretches(root, &moment) {
            if let Some(topic) = first.topic_named(stretch.place.topic.name) {
                stretch.check_bounds(&world, &first, topic.id);
            }
        }
        // The witness finds that nothing dangles only if the fork's own pins keep all that it refers to.
        let pins = world.ancestors.iter().flat_map(|it| made.pin.iter().map(|pin| it.witness.lock().kept_by(pin)));
        world.witness.lock().found(made.objects, made.first, pins.flatten().collect());
        run.demand(made.pin.is_some() == order.is_fork, Check::Broke, format_args!("{order:?} has copied its records"));
        for position in 0..world.plan.brokers {
            world.outside.start(Arc::clone(&world).supervise(position));
        }
        Child { world, pin: made.pin, inherited, first }
    }

    /// All that it holds in one of its states.
    fn layers(&self, state: &State) -> Vec<Layer> {
        let own = stretches(&self.world, state).into_iter().filter(|it| it.place.topic.name == KEPT);
        let own = own.map(|stretch| stretch.since(&self.first)).collect();
        self.inherited.iter().cloned().chain([(Arc::clone(&self.world), own)]).collect()
    }

    async fn read(&self) {
        let state = self.world.witness.lock().state();
        for (writer, stretches) in self.layers(&state) {
            let mut client = Client::new(&writer, "fork-reader").reaching(&self.world).with_long_timeout();
            for stretch in stretches {
                stretch.read(&mut client, stretch.place.topic.id.as_u128()).await;
            }
        }
    }

    /// It serves among the faults, and again from a cold start once its parent has collected all that it may.
    async fn live(self) {
        let world = &self.world;
        let World { run, ancestors, .. } = &**world;
        let parent = &ancestors[0];
        world.outside.start(faults::torment(Arc::clone(world)));
        if !governance::is_lifted(world) && run.dice.percent(50) {
            world.outside.start(governance::keep_lifting(Arc::clone(world)));
        }
        let healing = async {
            parent.healed.cancelled().await;
            world.heal();
            let last = parent.witness.lock().state().slot();
            let _ = timeout(COLLECTION_TIMEOUT, until(|| parent.witness.lock().floor() >= last)).await;
        };
        let is_forked = ancestors.len() == 1 && run.dice.percent(40);
        let forking = OptionFuture::from(is_forked.then(|| fork_some_time(world, Some(&self))));
        let detaching = OptionFuture::from(run.dice.percent(50).then(|| self.detach()));
        let (.., detached) = join4(healing, self.serve(), forking, detaching).await;
        if detached.is_some() {
            world.orphaned.cancel();
        }
        world.instances().iter().for_each(|instance| instance.process.kill());
        self.read().await;
        commands::verify(world).await;
        clear_pins(world).await;
        run.count(if ancestors.len() == 1 { "forks" } else { "forks of forks" });
        let pin = self.pin.clone().unwrap_or_default();
        let ancestors = ancestors.clone();
        drop(self);
        for ancestor in &ancestors {
            commands::release(ancestor, &pin).await;
        }
    }

    async fn serve(&self) {
        let mut client = Client::new(&self.world, "fork-writer");
        let own = stretches(&self.world, &self.first).into_iter().find(|it| it.place.topic.name == KEPT);
        while client.rest().await {
            match &own {
                Some(own) if client.dice().percent(85) => drop(producer::write_one(&mut client, own.place).await),
                _ => self.read().await,
            }
        }
    }

    async fn detach(&self) {
        let world = &self.world;
        world.healed.run_until_cancelled(world.run.wait(0..10_000)).await;
        let _ = ask(&mut Client::new(world, "detacher"), &request(Action::DetachFork, ""), &[]).await;
        until(|| world.witness.lock().state().fork_phase() == Phase::Detached).await;
        let has_pin = |it: &Arc<World>| it.witness.lock().pin_names().contains(&self.pin.clone().unwrap_or_default());
        world.run.demand(
            !world.ancestors.iter().any(has_pin),
            Check::Leaked,
            format_args!("a detached fork has a pin"),
        );
        world.run.count("forks detached");
    }
}
