//! What is done to the cluster. Faults overlap, and each ends by itself or when everything heals.

use std::sync::Arc;
use std::time::Duration;

use sakia_wal::bucket::keys;
use tokio::time::{sleep, timeout};

use crate::conditions::{Ambush, Spell, Target, Weather};
use crate::plan::Fault;
use crate::world::{Instance, World};

const HOUR: u64 = 3_600_000;

/// Injects faults until everything heals.
pub(crate) async fn torment(world: Arc<World>) {
    let run = &world.run;
    let plan = &world.plan;
    while world.healed.run_until_cancelled(run.wait(1..plan.fault_gap_ms)).await.is_some() {
        let instances = world.instances();
        if !instances.is_empty() {
            let victim = world.sequencer().filter(|_| run.dice.percent(40));
            inject(&world, run.dice.pick(&plan.faults), &victim.unwrap_or_else(|| run.dice.pick(&instances)));
        }
    }
}

fn inject(world: &Arc<World>, fault: Fault, victim: &Arc<Instance>) {
    let run = &world.run;
    let dice = &world.run.dice;
    let longest_ms = dice.pick(&[500, 3000, 8000, 20_000]);
    let length = dice.millis(10..longest_ms);
    let long_sleep = dice.millis(7000..20_000);
    let nobody_sleeps = world.instances().iter().all(|instance| !instance.process.is_paused());
    let positions = 0..world.plan.brokers;
    run.trace("faults", format_args!("{fault:?}, {}, {length:?}", victim.process.name));
    run.count("faults");
    match fault {
        Fault::Crash => victim.process.kill(),
        Fault::CrashAll => world.instances().iter().for_each(|instance| instance.process.kill()),
        Fault::Stop => {
            let run = Arc::clone(run);
            let own = Arc::clone(victim);
            victim.process.start(async move {
                if let Some(broker) = own.serving() {
                    broker.stop().await;
                    run.count("graceful stops");
                }
                own.process.kill();
            });
        }
        Fault::Pause => world.pause(&victim.process, length),
        Fault::SequencerSleeps => {
            if let Some(sequencer) = world.sequencer().filter(|_| nobody_sleeps) {
                world.pause(&sequencer.process, long_sleep);
            }
        }
        Fault::FollowerSleeps if nobody_sleeps => {
            world.pause(&victim.process, long_sleep);
            // With no stream to catch up from, it has only the bucket to go by.
            isolate(world, victim.position, long_sleep + dice.millis(0..5000));
        }
        Fault::FollowerSleeps => {}
        Fault::CandidateSleeps => {
            if let Some(sequencer) = world.sequencer().filter(|_| nobody_sleeps) {
                *world.ambush.lock() = Some(Ambush { target: Target::Takeover, sleep: Some(long_sleep) });
                if dice.percent(30) {
                    return sequencer.process.kill();
                }
                sequencer.process.pause();
                let own = Arc::clone(world);
                world.outside.start(async move {
                    let sprung = async {
                        while own.ambush.lock().is_some() {
                            sleep(Duration::from_millis(20)).await;
                        }
                    };
                    let _ = timeout(long_sleep, sprung).await;
                    sequencer.process.resume();
                });
            }
        }
        Fault::Ambush => {
            let folder = dice.pick(&[keys::JOURNAL, keys::WAL, keys::CHECKPOINTS, keys::FLOORS, keys::SEGMENTS]);
            let target = if dice.percent(20) { Target::Delete } else { Target::Create(folder) };
            *world.ambush.lock() = Some(Ambush { target, sleep: dice.pick(&[None, Some(length), Some(long_sleep)]) });
        }
        Fault::ClockJump => {
            let (least_ms, most_ms) =
                dice.pick(&[(0, 1000), (HOUR, 3 * HOUR), (HOUR, 400 * HOUR), (HOUR, 90_000 * HOUR)]);
            let error_ms = dice.within(least_ms..most_ms) as i64 * dice.pick(&[1, 1, -1]);
            if least_ms == 0 {
                run.clock_set(error_ms);
                victim.process.set_clock_error(error_ms);
            } else if world.witness.lock().state().slot().0 > 0 {
                world.set_wrong_clock(error_ms);
                if dice.percent(50) {
                    world.later(length, |world| world.set_wrong_clock(0));
                }
            }
        }
        Fault::CutOneWay => {
            let inward = dice.percent(50);
            let only = dice.percent(50).then(|| dice.within(0..positions.end as u64));
            for other in positions.filter(|other| only.is_none_or(|only| only as usize == *other)) {
                cut(world, if inward { (other, victim.position) } else { (victim.position, other) }, length);
            }
        }
        Fault::Isolate => isolate(world, victim.position, length),
        Fault::LinkStorm => {
            world.network.lock().storms += 1;
            world.later(length, |world| world.network.lock().storms -= 1);
        }
        Fault::StoreFlaky | Fault::StoreAway => {
            let weather = match fault {
                Fault::StoreFlaky if dice.percent(20) => Weather::Straggling,
                Fault::StoreFlaky => Weather::Flaky(dice.pick(&[5, 20, 60])),
                _ => dice.pick(&[
                    Weather::Slow,
                    Weather::Refusing,
                    Weather::Silent,
                    Weather::HoldingWrites,
                    Weather::Full,
                ]),
            };
            run.trace("faults", format_args!("{weather:?}"));
            let store = world.pick_store();
            let everywhere = dice.percent(35);
            for spell in positions.filter(|position| everywhere || *position == victim.position).map(|position| Spell {
                position,
                store,
                weather,
            }) {
                world.weather.lock().push(spell);
                world.later(length, move |world| remove_one(&mut world.weather.lock(), &spell));
            }
        }
    }
}

/// For a while, one broker hears nothing from the others or from the store. Its clients still reach it.
pub(crate) fn cut_off(world: &Arc<World>, position: usize) {
    let length = world.run.dice.millis(1500..4000);
    let weather = world.run.dice.pick(&[Weather::Slow, Weather::Refusing, Weather::Silent]);
    world.run.trace("faults", format_args!("position {position} is cut off for {length:?}, {weather:?}"));
    world.run.count("brokers cut off before a change of access");
    isolate(world, position, length);
    let spell = Spell { position, store: None, weather };
    world.weather.lock().push(spell);
    world.later(length, move |world| remove_one(&mut world.weather.lock(), &spell));
}

fn isolate(world: &Arc<World>, position: usize, length: Duration) {
    for other in 0..world.plan.brokers {
        cut(world, (other, position), length);
        cut(world, (position, other), length);
    }
}

fn cut(world: &Arc<World>, way: (usize, usize), length: Duration) {
    world.network.lock().cuts.push(way);
    world.later(length, move |world| remove_one(&mut world.network.lock().cuts, &way));
}

fn remove_one<T: PartialEq>(all: &mut Vec<T>, one: &T) {
    if let Some(index) = all.iter().position(|each| each == one) {
        all.remove(index);
    }
}
