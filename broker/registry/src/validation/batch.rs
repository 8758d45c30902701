//! Going through a batch's records, a stretch at a time.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::thread::available_parallelism;
use std::time::Duration;

use sakia_records::{Codec, Heads, Part, Rules, ValidBatch, records};
use sakia_schema::{Frame, Side};
use sakia_state::limits::Holder;
use sakia_wal::Host;

use super::judge::{Body, Fault, Judge, Reason};
use super::verdict::Verdict;
use crate::turns::{Turns, Worker};

const SIDES: [Side; 2] = [Side::Key, Side::Value];
/// After about so many bytes, the bodies so far are decoded, and other connections get the thread.
const STRETCH_BYTES: usize = 1 << 20;
/// What a record counts for in a stretch, beside its key and its value.
const RECORD_BYTES: usize = 256;
/// Of the processor, for the bodies of one batch. A costly schema and a well-compressed batch could take minutes.
const DECODING_TIME_MAX: Duration = Duration::from_secs(5);
/// After this much, the rest of a stretch queues again.
const TURN_TIME: Duration = Duration::from_millis(20);
/// The clock is read after so many bytes, each record counting as above.
const CLOCK_BYTES: usize = 8 << 10;
/// So many threads decode bodies at most, and no more than there are cores.
const DECODERS_MAX: usize = 8;
/// JSON can take thirty times its size once it is parsed, so larger bodies are decoded one at a time (R12).
const SMALL_BODY_BYTES: usize = 256 << 10;

pub(super) struct Decoders {
    small: Worker,
    large: Worker,
    /// A batch that is being decompressed keeps its codec's memory while it waits.
    decompressing: Turns,
}

impl Decoders {
    pub fn new(host: &Arc<dyn Host>) -> Decoders {
        let threads = available_parallelism().map_or(1, usize::from).min(DECODERS_MAX);
        Decoders {
            small: Worker::new(host, threads),
            large: Worker::new(host, 1),
            decompressing: Turns::new(4 * threads, threads),
        }
    }
}

/// A record whose frames have been judged: its bodies that are still to be decoded, or why it is bad.
type Framed = Result<[Option<Body>; 2], (Side, Fault)>;

/// Whether every record passes by how it begins, which spares reading the batch again.
pub(super) async fn heads_pass(judge: &mut Judge<'_>, heads: &Heads) -> bool {
    let Some(heads) = heads.all() else { return false };
    for head in heads {
        let side = match head.part {
            Part::Key => Side::Key,
            Part::Value => Side::Value,
            Part::HeaderKey if SIDES.iter().any(|side| side.header().starts_with(head.bytes())) => return false,
            Part::HeaderKey => continue,
        };
        if !matches!(judge.judge(side, Frame::before(head.bytes()), false).await, Ok(None)) {
            return false;
        }
    }
    true
}

pub(super) async fn judge_records(
    judge: &mut Judge<'_>,
    decoders: &Decoders,
    holder: Holder,
    batch: &ValidBatch,
    verdict: &mut Verdict,
) {
    let is_compressed = batch.header.codec() != Codec::None;
    let _turn = if is_compressed { Some(decoders.decompressing.take(holder).await) } else { None };
    let mut stretch = VecDeque::new();
    let mut bytes = 0;
    for record in records(&batch.bytes, Rules::default().decompressed_bytes_max) {
        let Ok(record) = record else { break };
        let mut framed: Framed = Ok([None, None]);
        for (place, side) in SIDES.into_iter().enumerate() {
            if let (Ok(bodies), Some(_)) = (&mut framed, judge.strategy(side)) {
                match judge.judge(side, Frame::of(&record, side), true).await {
                    Ok(body) => bodies[place] = body,
                    Err(fault) => framed = Err((side, fault)),
                }
            }
        }
        let is_unchecked = framed.as_ref().is_err_and(|(_, fault)| fault.reason == Reason::Unchecked);
        bytes += RECORD_BYTES + [record.key(), record.value()].iter().flatten().map(|it| it.len()).sum::<usize>();
        drop(record);
        stretch.push_back(framed);
        if is_unchecked {
            break;
        }
        // Bodies keep their schemas in memory, so they are let go before the judge takes on others.
        if bytes >= STRETCH_BYTES || judge.is_full() {
            if settle(std::mem::take(&mut stretch), decoders, holder, verdict).await.is_break() {
                return;
            }
            bytes = 0;
            judge.make_room();
            tokio::task::yield_now().await;
        }
    }
    let _ = settle(stretch, decoders, holder, verdict).await;
}

/// Decodes a stretch's bodies, and adds its records to the verdict. Breaks if any was left out.
async fn settle(
    mut stretch: VecDeque<Framed>,
    decoders: &Decoders,
    holder: Holder,
    verdict: &mut Verdict,
) -> ControlFlow<()> {
    while let Some(largest) = stretch.iter().flatten().flatten().flatten().map(Body::bytes).max() {
        if verdict.decoding_time > DECODING_TIME_MAX {
            let text =
                format_args!("is past the {DECODING_TIME_MAX:?} that a batch may take to decode; send smaller batches");
            verdict.add(Err((Side::Value, Reason::BadBody.because(text))));
            return ControlFlow::Break(());
        }
        let worker = if largest > SMALL_BODY_BYTES { &decoders.large } else { &decoders.small };
        let host = Arc::clone(&worker.host);
        let Ok(decoded) = worker.run(holder, move || Ok(decode(stretch, &*host))).await else {
            return ControlFlow::Break(());
        };
        decoded.results.into_iter().for_each(|result| verdict.add(result));
        verdict.decoding_time += decoded.spent;
        stretch = decoded.rest;
    }
    stretch.into_iter().for_each(|framed| verdict.add(framed.map(drop)));
    ControlFlow::Continue(())
}

struct Decoded {
    results: Vec<Result<(), (Side, Fault)>>,
    rest: VecDeque<Framed>,
    spent: Duration,
}

/// Decodes records from the front, for one turn.
fn decode(mut rest: VecDeque<Framed>, host: &dyn Host) -> Decoded {
    let began = host.thread_time();
    let spent = || host.thread_time().saturating_sub(began);
    let mut results = Vec::with_capacity(rest.len());
    let mut bytes = 0;
    while (bytes < CLOCK_BYTES || spent() < TURN_TIME)
        && let Some(framed) = rest.pop_front()
    {
        bytes = bytes % CLOCK_BYTES + RECORD_BYTES + framed.iter().flatten().flatten().map(Body::bytes).sum::<usize>();
        results.push(framed.and_then(|bodies| {
            let mut bodies = SIDES.into_iter().zip(bodies).filter_map(|(side, body)| Some((side, body?)));
            bodies.try_for_each(|(side, body)| body.decode().map_err(|fault| (side, fault)))
        }));
    }
    Decoded { results, rest, spent: spent() }
}
