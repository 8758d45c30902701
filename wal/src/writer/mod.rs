//! From a produce request or a command to its outcome. Each step imports only those below it.
//!
//! | module | holds |
//! |---|---|
//! | `sender` | sending the outbox to the sequencer |
//! | `flusher` | when buffered batches leave, and whether they ride in an entry or are uploaded |
//! | `upload` | storing a flush under `wal/` |
//! | `buffer` | produce requests that wait for a flush |
//! | `flush` | the layout of one flush, and the answers to its requests |
//! | `window` | whether a producer has all the requests in flight that it may |
//! | `outbox` | numbered commands that wait for their outcomes |

mod buffer;
mod flush;
mod flusher;
mod outbox;
mod sender;
mod upload;
mod window;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::OptionFuture;
use sakia_state::State;
use sakia_state::proto::{Append, BatchOutcome, DeadLetters, Outcome, command};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::timeout;

use self::buffer::Buffer;
pub use self::flush::{BatchOrder, NewBatch};
use self::flush::{Request, describe};
pub(crate) use self::flusher::Flusher;
use self::outbox::Delivery;
pub(crate) use self::outbox::Outbox;
pub(crate) use self::sender::Sender;
pub(crate) use self::upload::Uploader;
pub use self::window::{HeldBack, WINDOW_REQUESTS_MAX};
use crate::budget::refill_timeout;
use crate::error::OutcomeUnknown;

/// Commands other than flushes that may await their outcomes at once.
const COMMANDS_MAX: usize = 4096;
/// However fast the store is, a client takes about this long to follow an ack with a request.
const CLIENT_PAUSE_MIN: Duration = Duration::from_millis(2);

/// Takes batches and commands in. A [`Flusher`] and a [`Sender`] move them on.
pub(crate) struct Writer {
    pub buffer: Arc<Buffer>,
    outbox: Arc<Outbox>,
    uploader: Uploader,
    commands: Arc<Semaphore>,
}

/// The caller of [`Writer::submit`].
struct Submitter {
    reply: oneshot::Sender<Outcome>,
    _permit: OwnedSemaphorePermit,
}

impl Delivery for Submitter {
    fn deliver(self: Box<Self>, outcome: &Outcome, _stored: &State) {
        let _ = self.reply.send(outcome.clone());
    }
}

impl Writer {
    pub(crate) fn new(outbox: Arc<Outbox>, uploader: Uploader) -> Self {
        Writer { buffer: Arc::default(), outbox, uploader, commands: Arc::new(Semaphore::new(COMMANDS_MAX)) }
    }

    pub(crate) fn append(
        &self,
        order: &BatchOrder,
        batches: Vec<NewBatch>,
        memory: Box<dyn Send + Sync>,
    ) -> impl Future<Output = Result<Vec<BatchOutcome>, OutcomeUnknown>> + use<> {
        let answer = (!batches.is_empty()).then(|| {
            let pause = refill_timeout(self.uploader.replica.bucket().put_latency()).max(CLIENT_PAUSE_MIN);
            let (request, answer) = Request::new(order, batches, memory, pause);
            self.buffer.push(request, self.uploader.replica.state().slot());
            answer
        });
        async { OptionFuture::from(answer).await.unwrap_or(Ok(Vec::new())).map_err(|_| OutcomeUnknown) }
    }

    /// A flush of its own, since it stands or falls as a whole.
    pub(crate) async fn append_dead_letters(
        &self,
        batch: Option<NewBatch>,
        letters: DeadLetters,
    ) -> Result<Outcome, OutcomeUnknown> {
        let batches = batch.iter().map(|batch| describe(batch, 0).ok_or(OutcomeUnknown)).collect::<Result<_, _>>()?;
        let mut inline = batch.map(|new| new.batch.bytes).unwrap_or_default();
        let mut upload = None;
        if inline.len() > self.uploader.inline_bytes_max() {
            let payload = Vec::from(std::mem::take(&mut inline));
            upload = Some(self.uploader.upload(payload.into()).await.ok_or(OutcomeUnknown)?.0);
        }
        self.submit(command::Kind::Append(Append { upload, batches, dead_letters: Some(letters) }), inline, None).await
    }

    /// With a `linger`, the command waits that long for something else to be sent, and so to cost no entry of its own.
    pub(crate) async fn submit(
        &self,
        command: command::Kind,
        inline: Bytes,
        linger: Option<Duration>,
    ) -> Result<Outcome, OutcomeUnknown> {
        let permit = Arc::clone(&self.commands).acquire_owned().await.map_err(|_| OutcomeUnknown)?;
        let (reply, mut answer) = oneshot::channel();
        self.outbox.push(|| (command, inline, Box::new(Submitter { reply, _permit: permit })));
        if let Some(linger) = linger
            && let Ok(answered) = timeout(linger, &mut answer).await
        {
            return answered.map_err(|_| OutcomeUnknown);
        }
        self.outbox.wake_sender();
        answer.await.map_err(|_| OutcomeUnknown)
    }
}
