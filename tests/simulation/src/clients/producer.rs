//! Producers outside transactions: idempotent ones that pipeline and retry anywhere, and plain ones that try once.

use std::collections::{BTreeMap, VecDeque};

use sakia_protocol::ResponseError::*;
use sakia_protocol::messages::{InitProducerIdRequest, ProduceRequest};
use sakia_records::{Header, Producer};

use super::Client;
use super::batch::{Author, Batch};
use crate::judge::Place;
use crate::run::Check;

const IN_FLIGHT_MAX: u64 = 5;
/// It names topics by id.
const VERSION: i16 = 13;

/// Writes until everything heals, and then until its last batch is acknowledged.
pub(crate) async fn idempotent(mut client: Client, places: Vec<Place>) {
    let id = register(&mut client).await;
    let writer = Some(client.dice().roll());
    let author = |base_sequence| {
        let producer = Some(Producer { id, epoch: 0, base_sequence, transactional: false });
        Author { writer, producer, transaction: None }
    };
    let mut sequences = BTreeMap::<Place, i32>::new();
    let refused_at = client.dice().pick(&places);
    sequences.insert(refused_at, have_refused(&mut client, refused_at, author(0)).await);
    let mut unacknowledged = VecDeque::new();
    loop {
        if client.rest().await {
            let favourite = client.dice().pick(&places);
            for _ in unacknowledged.len() as u64..client.dice().within(1..IN_FLIGHT_MAX + 1) {
                let place = if client.dice().percent(60) { favourite } else { client.dice().pick(&places) };
                let sequence = sequences.entry(place).or_default();
                let batch = Batch::new(&client, place, author(*sequence));
                *sequence += batch.count();
                unacknowledged.push_back(batch);
            }
        } else if unacknowledged.is_empty() {
            return;
        }
        if pipeline(&mut client, &mut unacknowledged).await.is_none() {
            client.world.run.count("idempotent retries");
            client.back_off().await;
        } else if client.dice().percent(5) {
            let place = client.dice().pick(&places);
            let gap = Batch::new(&client, place, author(1_000_000));
            let sent = gap.send_once(&mut client, VERSION, &gap.request(), &[OutOfOrderSequenceNumber]).await;
            client.demand(sent.is_err(), Check::Reordered, format_args!("a gap in the sequence was accepted"));
        }
    }
}

/// Has a first batch refused for good and counts on, as aiokafka does. Gives the next sequence.
async fn have_refused(client: &mut Client, place: Place, author: Author) -> i32 {
    if client.world.witness.lock().state().format() < 2 {
        return 0;
    }
    let mut batch = Batch::new(client, place, author);
    let mut bytes = batch.bytes.to_vec();
    sakia_records::patch(&mut bytes, 1, -1);
    batch.bytes = bytes.into();
    while client.rest().await {
        if batch.send_once(client, VERSION, &batch.request(), &[InvalidRecord]).await == Err(InvalidRecord) {
            client.world.run.count("first batches refused");
            return batch.count();
        }
    }
    0
}

async fn register(client: &mut Client) -> i64 {
    loop {
        if let Some(response) = client.call(4, &InitProducerIdRequest::default().with_transactional_id(None)).await
            && client.error("init", response.error_code, &[CoordinatorNotAvailable]).is_none()
        {
            return *response.producer_id;
        }
        client.back_off().await;
    }
}

/// Sends every batch before it reads any reply, and stops at the first failure.
async fn pipeline(client: &mut Client, unacknowledged: &mut VecDeque<Batch>) -> Option<()> {
    for batch in &*unacknowledged {
        let request = batch.request();
        client.send(VERSION, &request).await.then_some(())?;
        client.echo(VERSION, &request);
        if client.dice().percent(50) {
            client.world.run.wait(0..30).await;
        }
    }
    while let Some(batch) = unacknowledged.front() {
        let response = client.receive::<ProduceRequest>(VERSION).await?;
        // All before it are settled, so this one is out of order only if a wrong clock has had it refused for good.
        // The producer then counts on, as it would have done had it known.
        let is_skipped = client.world.witness.lock().has_skipped(batch.place, &Header::parse(&batch.bytes).ok()?);
        match batch.settle(client, &response, if is_skipped { &[OutOfOrderSequenceNumber] } else { &[] }) {
            Err(OutOfOrderSequenceNumber) if is_skipped => client.world.run.count("skipped batches given up"),
            outcome => outcome.ok()?,
        }
        unacknowledged.pop_front();
    }
    Some(())
}

/// Whenever a freeze refuses its next batch, it sends its last one again, as if the acknowledgement had been lost.
pub(crate) async fn repeat(mut client: Client, place: Place) {
    let id = register(&mut client).await;
    let writer = Some(client.dice().roll());
    let batch_at = |client: &Client, base_sequence| {
        let producer = Some(Producer { id, epoch: 0, base_sequence, transactional: false });
        Batch::new(client, place, Author { writer, producer, transaction: None })
    };
    let attempt = async |client: &mut Client, batch: &Batch| {
        client.call(VERSION, &batch.request()).await.map(|response| batch.settle(client, &response, &[]))
    };
    let mut sequence = 0;
    let mut next = batch_at(&client, sequence);
    let mut last = None;
    while client.rest().await {
        match (attempt(&mut client, &next).await, &last) {
            (Some(Ok(())), _) => {
                sequence += next.count();
                last = Some(std::mem::replace(&mut next, batch_at(&client, sequence)));
            }
            (Some(Err(PolicyViolation)), Some(last)) => {
                client.hang_up();
                match attempt(&mut client, last).await {
                    Some(Ok(())) => client.world.run.count("retries answered under a freeze"),
                    outcome => {
                        let detail = format_args!("a freeze refuses the retry of a stored batch");
                        client.demand(outcome != Some(Err(PolicyViolation)), Check::Phantom, detail);
                    }
                }
            }
            _ => {}
        }
    }
}

pub(crate) async fn plain(mut client: Client, places: Vec<Place>) {
    while client.rest().await {
        let place = client.dice().pick(&places);
        let mut batch = Batch::new(&client, place, Author::default());
        if client.dice().percent(10) {
            let mut bytes = batch.bytes.to_vec();
            bytes[sakia_records::HEADER_BYTES] ^= 1;
            batch.bytes = bytes.into();
            let sent = batch.send_once(&mut client, 9, &batch.request(), &[CorruptMessage]).await;
            client.demand(sent.is_err(), Check::Phantom, format_args!("a corrupt batch was accepted"));
        } else {
            let _ = batch.send_once(&mut client, 9, &batch.request(), &[]).await;
        }
    }
}

/// Says whether one new batch was acknowledged.
pub(crate) async fn write_one(client: &mut Client, place: Place) -> bool {
    let batch = Batch::new(client, place, Author::default());
    batch.send_once(client, VERSION, &batch.request(), &[]).await.is_ok()
}

/// For a topic that may be deleted at any time.
pub(crate) async fn write_unheeded(client: &mut Client, place: Place) {
    client.call(VERSION, &Batch::of(client, place, Author::default(), 3).request()).await;
}
