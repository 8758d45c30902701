//! A second cluster, with faults of its own, imports the first while that is under load. The first one's ledger judges it.

use std::sync::Arc;

use sakia_client::{Access, Address, Socket};
use sakia_import::SourceConfig;
use sakia_protocol::import::{Action, ImportRequest, ImportResponse, Position};
use sakia_state::proto::topic_import::Phase;
use sakia_state::{Log, State};
use tokio::io::duplex;
use uuid::Uuid;

use crate::clients::Client;
use crate::clients::consumer::Reader;
use crate::faults;
use crate::judge::{Place, Policy};
use crate::run::Check;
use crate::world::{KEPT, World};

const SOCKET_BYTES: usize = 8 << 20;
/// A source that expires, compacts and deletes topics may give these reasons to stop, and no other.
const EXCUSES: [&str; 5] =
    ["tombstone", "before they were copied", "no such topic", "created it again", "list of aborted ones"];

pub(crate) fn source_config(source: &Arc<World>) -> SourceConfig {
    let bootstrap = (0..source.plan.brokers).map(|position| Address { host: format!("10.0.{position}.0"), port: 9092 });
    let source = Arc::clone(source);
    let dial = move |address: &Address| {
        let instance = source.instance(World::position_at(&address.host)?)?;
        let broker = instance.serving()?;
        let (stream, served) = duplex(SOCKET_BYTES);
        instance.process.start(async move { broker.connect(served, "importer".into()) });
        Some(Box::new(stream) as Box<dyn Socket>)
    };
    SourceConfig {
        bootstrap: bootstrap.collect(),
        access: Arc::new(Access { dial: Some(Box::new(dial)), ..Access::default() }),
    }
}

fn request(action: Action, topics: &[&str]) -> ImportRequest {
    ImportRequest {
        action: action.into(),
        topics: topics.iter().map(|it| (*it).into()).collect(),
        ..Default::default()
    }
}

/// Asks until the request succeeds.
async fn ask(operator: &mut Client, request: &ImportRequest) -> ImportResponse {
    loop {
        match operator.call(0, request).await {
            Some(response) if response.error_code == 0 && response.waiting_for.is_none() => return response,
            Some(response) => operator.trace(format_args!("{} {:?}", response.error_message, response.waiting_for)),
            None => {}
        }
        operator.back_off().await;
    }
}

fn log_of(state: &State, place: Place) -> Option<&Log> {
    state.log(state.partition_named(place.topic.name, place.index)?)
}

/// A reader of the copy. What it gets must be what the source's clients were told.
fn reader(target: &World, place: Place, read_committed: bool) -> Option<Reader> {
    let state = target.witness.lock().state();
    let topic_id = Uuid::from_u128(state.topic_named(place.topic.name)?.uuid);
    Some(Reader { topic_id, ..Reader::new(place, log_of(&state, place)?.start().0, read_committed) })
}

fn client(source: &Arc<World>, target: &Arc<World>, name: &str) -> Client {
    Client::new(source, name).reaching(target).with_longest_timeout()
}

/// Imports and reads for as long as the source is under load. Some runs force a promotion on the way.
pub(crate) async fn follow(source: &Arc<World>, target: &Arc<World>) {
    let run = &source.run;
    for position in 0..target.plan.brokers {
        target.outside.start(Arc::clone(target).supervise(position));
    }
    target.outside.start(faults::torment(Arc::clone(target)));
    run.wait(0..source.plan.faults_last.as_millis() as u64 / 2).await;
    let mut operator = client(source, target, "mover");
    // The copy and its check keep to this rate, and must still fit in the time that a cutover has.
    let limited = (60_000 * source.plan.large_batch_percent).max(200_000);
    let start = ImportRequest {
        bytes_per_second: Some(run.dice.pick(&[0, 0, limited])),
        skip_expired: Some(source.plan.trims || run.dice.percent(50)),
        ..request(Action::Start, &[])
    };
    source.healed.run_until_cancelled(ask(&mut operator, &start)).await;
    let mut live = None;
    let mut consumer = client(source, target, "early");
    while consumer.rest().await {
        let uuid = source.witness.lock().state().topic_named(KEPT).map(|topic| topic.uuid);
        let topic =
            uuid.map(|uuid| crate::judge::Topic { name: KEPT, id: Uuid::from_u128(uuid), policy: Policy::Keep });
        live = live.or_else(|| reader(target, Place { topic: topic?, index: 0 }, true));
        let Some(live) = &mut live else { continue };
        live.poll(&mut consumer, 50).await;
        let is_open =
            log_of(&source.witness.lock().state(), live.place).is_some_and(|it| it.last_stable_offset() < it.end());
        if source.plan.forces_promotion && run.dice.percent(if is_open { 80 } else { 2 }) {
            let force =
                ImportRequest { force: true, at_once: run.dice.percent(50), ..request(Action::Promote, &[KEPT]) };
            source.healed.run_until_cancelled(ask(&mut operator, &force)).await;
            break;
        }
    }
    // What is left of a start or a promotion that was cut short must not come later.
    target.instances().iter().for_each(|instance| instance.process.kill());
    target.heal();
    ask(&mut client(source, target, "mover"), &request(Action::Status, &[])).await;
    let state = target.witness.lock().state();
    if state.import_plan().patterns.is_empty() {
        ask(&mut client(source, target, "mover"), &start).await;
    }
}

/// The source stands still now. Every topic that it keeps whole is checked, promoted and read.
pub(crate) async fn cut_over(source: &Arc<World>, target: &Arc<World>, places: &[Place]) -> Option<()> {
    let run = &source.run;
    let mut operator = client(source, target, "mover");
    let places: Vec<Place> = places.iter().copied().filter(|place| place.topic.policy == Policy::Keep).collect();
    let mut names: Vec<&str> = places.iter().map(|place| place.topic.name).collect();
    names.sort();
    names.dedup();
    // It fails until the last of them has been begun.
    ask(&mut operator, &request(Action::Status, &names)).await;
    let state = target.witness.lock().state();
    let was_forced = |name: &str| state.topic_named(name).is_some_and(|topic| !state.is_imported(topic.id));
    names.retain(|name| !was_forced(name));
    if !names.is_empty() {
        ask(&mut operator, &request(Action::Promote, &names)).await;
        let mut found = ask(&mut operator, &request(Action::Check, &names)).await.differences;
        let mut position = Some(Position::default());
        while position.is_some() {
            let step =
                ask(&mut operator, &ImportRequest { position, ..request(Action::CheckBatches, &names[..1]) }).await;
            found.extend(step.differences);
            position = step.position;
        }
        run.demand(found.is_empty(), Check::Lost, format_args!("an import differs from its source: {found:?}"));
        run.count("imports promoted");
    }
    ask(&mut operator, &request(Action::Status, &[])).await;

    let [theirs, ours] = [source, target].map(|world| world.witness.lock().state());
    for (topic, import) in ours.imports().filter(|(_, import)| import.phase() == Phase::Stopped) {
        let is_excused = &*topic.name != KEPT && EXCUSES.iter().any(|excuse| import.reason.contains(excuse));
        run.demand(is_excused, Check::Stuck, format_args!("the import of {} stopped: {}", topic.name, import.reason));
        run.count("imports stopped");
    }
    for place in places {
        let is_forced = was_forced(place.topic.name);
        let [there, here] = [&theirs, &ours].map(|state| state.partition_named(place.topic.name, place.index));
        let (there, here) = there.zip(here)?;
        let (log, end) = ours.log(here).zip(ours.import(here.topic)?.promoted_at.get(place.index as usize))?;
        run.demand(
            log.last_stable_offset() == log.end(),
            Check::Stuck,
            format_args!("{place} is promoted, and held back"),
        );
        if log.end().0 > *end {
            run.count("transactions aborted by a promotion");
        }
        let offset = |state: &State, id, partition| Some(state.group(id)?.offsets.get(partition)?.offset);
        let is_whole = log.end() == theirs.log(there)?.end()
            && theirs
                .groups()
                .all(|(id, _)| offset(&theirs, id, there).map(|it| it.min(*end)) == offset(&ours, id, here));
        run.demand(
            is_whole || is_forced,
            Check::Lost,
            format_args!("the end or an offset of {place} is not the source's"),
        );
        // A forced promotion's markers are not the source's, and neither is the outcome that they give.
        let mut reader =
            Reader { bytes_max: if is_forced { 1 } else { 1 << 20 }, ..reader(target, place, !is_forced)? };
        while reader.position < *end {
            reader.poll(&mut operator, 50).await;
        }
    }
    ask(&mut operator, &request(Action::Stop, &[])).await;
    Some(())
}
