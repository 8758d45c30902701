//! Clients of the schema registry. They race to register schemas, use each at once on another broker, and delete some.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use sakia_protocol::ResponseError::InvalidRecord;
use sakia_protocol::registry::RegistryRequest;
use sakia_records::{BatchBuilder, Codec};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::Client;
use super::admin::{self, CHECKED};
use super::batch::Batch;
use crate::judge::{BODY_BYTES, Deletion, Place, Policy, Sent, Version, schema_text};
use crate::run::Check;
use crate::world::World;

/// Clients register at the same instants. Each round has new schemas and a new subject.
const ROUND_MS: u64 = 1000;
/// Of a round's schemas, the first six are for the topic's subject and the last six for the round's.
const ROUND_SCHEMAS: u64 = 9;
const SUBJECT_SCHEMAS: u64 = 6;

#[derive(Clone, Copy)]
enum Record {
    /// With this schema's id.
    Of(i64),
    Unframed,
    CutShort,
}

/// Gives the topic, unless the cluster keeps format 1 until the load ends.
pub(super) async fn race(world: &Arc<World>) -> Option<Place> {
    let mut founder = Client::new(world, "founder");
    let level = json!({ "compatibility": founder.dice().pick(&["BACKWARD_TRANSITIVE", "FULL_TRANSITIVE"]) });
    while ask(&mut founder, "PUT", "/config", &level, &[422]).await.is_none_or(|(status, _)| status != 200) {
        founder.rest().await.then_some(())?;
    }
    let place = admin::create(&mut founder, CHECKED, Policy::Keep, 1).await[0];
    let clients = (0..world.plan.registrars).map(|number| async move {
        let mut client = Client::new(world, format!("registrar{number}"));
        while !world.healed.is_cancelled() {
            sleep(Duration::from_millis(ROUND_MS - world.run.now_ms() as u64 % ROUND_MS)).await;
            play_round(&mut client, place).await;
        }
    });
    join_all(clients).await;
    Some(place)
}

/// The status, which must be 200 or one of `handled`, and the body. With `None` the request may yet take effect.
async fn ask(client: &mut Client, method: &str, target: &str, body: &Value, handled: &[u32]) -> Option<(u32, Value)> {
    let request = RegistryRequest { method: method.into(), target: target.into(), body: body.to_string().into() };
    let response = client.call(0, &request).await?;
    let status = response.status;
    client.trace(format_args!("{method} {target}: {status}"));
    let answer = serde_json::from_slice(&response.body).unwrap_or(Value::Null);
    let is_handled = [200, 503].contains(&status) || handled.contains(&status);
    client.demand(is_handled, Check::Protocol, format_args!("{method} {target} gives {answer}"));
    (status != 503).then_some((status, answer))
}

async fn play_round(client: &mut Client, place: Place) -> Option<()> {
    let world = Arc::clone(&client.world);
    let World { run, plan, schemas, .. } = &*world;
    let round = run.now_ms() as u64 / ROUND_MS;
    let is_for_topic = run.dice.percent(40);
    let subject = if is_for_topic { format!("{CHECKED}-value") } else { format!("round{round}") };
    let choice = run.dice.within(0..SUBJECT_SCHEMAS) + if is_for_topic { 0 } else { ROUND_SCHEMAS - SUBJECT_SCHEMAS };
    let text = schema_text(round * ROUND_SCHEMAS + choice);
    let target = format!("/subjects/{subject}/versions");
    let handled: &[u32] = if plan.crowded { &[409, 422] } else { &[409] };
    let (status, answer) = ask(client, "POST", &target, &json!({ "schema": text }), handled).await?;
    run.count(match status {
        200 => "schemas registered",
        409 => "schemas refused as incompatible",
        _ => "schemas refused at a limit",
    });
    let id = answer["id"].as_i64()?;
    let version = (subject, answer["version"].as_i64()?);
    schemas.lock().found(id, &text);
    schemas.lock().acknowledged.push((version.clone(), id));

    client.hang_up();
    let is_kept = || !schemas.lock().may_have_had(&version, Deletion::Permanent);
    if is_for_topic && run.dice.percent(70) {
        let batch = batch_with(client, place, id, Record::Of(id));
        let is_refused = batch.send_once(client, 9, &batch.request(), &[InvalidRecord]).await == Err(InvalidRecord);
        client.demand(!(is_refused && is_kept()), Check::StaleNo, format_args!("a record of schema {id} is refused"));
    } else if run.dice.percent(70) {
        let (status, answer) = ask(client, "GET", &format!("/schemas/ids/{id}"), &Value::Null, &[404]).await?;
        client.demand(status == 200 || !is_kept(), Check::StaleNo, format_args!("schema {id} is not known"));
        schemas.lock().found(id, answer["schema"].as_str()?);
    } else {
        check_listed(client, Check::StaleNo).await?;
    }

    if is_for_topic || choice >= SUBJECT_SCHEMAS {
        let bad = [Record::Unframed, Record::Of(i32::MAX.into()), Record::CutShort];
        let bad = run.dice.pick(&bad[..if plan.validation_mode == "full" { 3 } else { 2 }]);
        let batch = batch_with(client, place, id, if is_for_topic { bad } else { Record::Of(id) });
        batch.values.clone().for_each(|value| world.ledger.lock().refused(value));
        if batch.send_once(client, 9, &batch.request(), &[InvalidRecord]).await == Err(InvalidRecord) {
            run.count("batches refused for their schemas");
        }
    }
    if run.dice.percent(35) {
        let (doomed, _) = run.dice.pick(&schemas.lock().acknowledged);
        delete(client, if run.dice.percent(50) { &version } else { &doomed }).await?;
    }
    Some(())
}

/// Two records of a schema, and `odd` somewhere among them.
fn batch_with(client: &Client, place: Place, id: i64, odd: Record) -> Batch {
    let mut records = [Record::Of(id); 3];
    records[client.dice().within(0..3) as usize] = odd;
    let timestamp = client.world.run.now_ms();
    let sent = records.map(|record| {
        let (schema_id, length) = match record {
            Record::Of(id) => (Some(id as i32), BODY_BYTES),
            Record::CutShort => (Some(id as i32), BODY_BYTES - 1),
            Record::Unframed => (None, BODY_BYTES),
        };
        Sent { place, writer: None, transaction: None, key: 0, schema_id, length: Some(length), timestamp }
    });
    Batch::holding(client, place, BatchBuilder::new(client.dice().pick(&[Codec::None, Codec::Snappy])), sent)
}

async fn delete(client: &mut Client, version: &Version) -> Option<()> {
    let steps = [(Deletion::Soft, "versions soft-deleted"), (Deletion::Permanent, "versions deleted permanently")];
    for (deletion, what) in steps.into_iter().take(client.dice().within(1..3) as usize) {
        client.world.schemas.lock().deletion_asked(version, deletion);
        let (subject, number) = version;
        let target = format!("/subjects/{subject}/versions/{number}?permanent={}", deletion == Deletion::Permanent);
        let (status, answer) = ask(client, "DELETE", &target, &Value::Null, &[404, 422]).await?;
        let is_held =
            deletion == Deletion::Permanent && subject.strip_suffix("-value").is_some_and(|it| client.was_frozen(it));
        client.demand(status != 422 || is_held, Check::Protocol, format_args!("DELETE {target} gives {answer}"));
        if status == 200 {
            client.world.run.count(what);
        }
    }
    Some(())
}

/// Every acknowledged version that nobody has asked to delete is listed. `check` is what a missing one counts as.
pub(crate) async fn check_listed(client: &mut Client, check: Check) -> Option<()> {
    let wanted = client.world.schemas.lock().acknowledged.clone();
    let (_, answer) = ask(client, "GET", "/schemas", &Value::Null, &[]).await?;
    let listed = answer.as_array()?;
    let mut schemas = client.world.schemas.lock();
    for row in listed {
        schemas.found(row["id"].as_i64()?, row["schema"].as_str()?);
    }
    for (version, id) in wanted.iter().filter(|(version, _)| !schemas.may_have_had(version, Deletion::Soft)) {
        let is_listed =
            listed.iter().any(|it| it["subject"] == version.0 && it["version"] == version.1 && it["id"] == *id);
        client.demand(is_listed, check, format_args!("{version:?} is not listed as schema {id}"));
    }
    Some(())
}
