//! The questions of one request.
//!
//! A handler asks in plain calls, which cannot wait for a server. So a question with no answer at hand gets a "no" for
//! now, and leaves the run *in doubt*. Such a run may not act, and its result is thrown away. Its questions are put to
//! OPA together, and the handler runs again. A run that has acted is never repeated: if it falls into doubt after that,
//! the request fails, and the client's retry finds the answers in the cache.
//!
//! A handler that waits is woken only once the answers that it holds and that have expired meanwhile are renewed.
//!
//! A long list needs room among the questions that all requests hold. Its run is thrown away with its questions, so that
//! it waits for that room with nothing in hand.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Poll, Waker};

use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::{pending, poll};
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::{unconstrained, yield_now};
use tokio::time::{Instant, timeout};

use super::input::{Action, Context, Key, Question};
use super::{Answer, LIST_TIMEOUT, Opa, QUESTIONS_MAX, QUESTIONS_PER_QUERY};

/// Each run learns the answers on which its next questions depend. Few handlers need more than three.
const RUNS_MAX: usize = 32;
/// Nothing has a longer name, and one is denied without asking.
const NAME_BYTES_MAX: usize = 2048;

/// Why a request cannot be decided. Its client must be told nothing that it would take as final.
#[derive(Debug, PartialEq, Eq)]
pub struct Unanswered(pub String);

impl Unanswered {
    pub fn for_limit(reason: &str) -> Unanswered {
        metrics::counter!("sakia_opa_refusals_total").increment(1);
        Unanswered(reason.into())
    }
}

/// What a request does about the memory that it has borrowed, whenever it has to wait for OPA.
#[async_trait]
pub trait Waiter: Sync {
    async fn wait(&self, answered: BoxFuture<'_, Result<(), Unanswered>>) -> Result<(), Unanswered> {
        answered.await
    }
}

impl Waiter for () {}

pub struct Inquiry {
    opa: Arc<Opa>,
    context: Arc<Context>,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    /// Every question so far. The answers stay here, so a busy cache cannot take one away between two runs.
    held: BTreeMap<Key, Held>,
    /// When the oldest of their answers was asked for.
    oldest: Option<Instant>,
    has_unanswered: bool,
    has_too_many: bool,
    /// Those whose answers this request is to renew in the background.
    aging: Vec<Question>,
    /// While [`Inquiry::run`] polls the handler: since when. One poll sees one time, so no answer expires within it.
    polled_at: Option<Instant>,
    in_doubt: bool,
    has_acted: bool,
    waiting_to_act: Vec<Waker>,
    /// The attempts whose refusal the audit trail has been told of, by action and resource.
    refused: BTreeSet<(String, String)>,
}

struct Held {
    question: Question,
    answer: Option<Answer>,
    is_logged: bool,
}

impl Progress {
    fn note_age(&mut self, asked: Instant) {
        self.oldest = Some(self.oldest.map_or(asked, |oldest| oldest.min(asked)));
    }
}

impl Inquiry {
    pub(crate) fn new(opa: &Arc<Opa>, context: Context) -> Inquiry {
        Inquiry { opa: Arc::clone(opa), context: Arc::new(context), progress: Mutex::default() }
    }

    pub(crate) fn allows(&self, action: Action<'_>) -> bool {
        if action.name.is_some_and(|name| name.len() > NAME_BYTES_MAX) {
            return false;
        }
        let key = self.context.key_of(action);
        let progress = &mut *self.progress.lock();
        let now = progress.polled_at.unwrap_or_else(Instant::now);
        let answer = match progress.held.get(&key) {
            Some(held) => held.answer.filter(|answer| !self.opa.cache.has_expired(answer.asked, now)),
            None if progress.held.len() == QUESTIONS_MAX => {
                progress.has_too_many = true;
                None
            }
            None => {
                let question = Question::new(key, action);
                // A run in doubt gets no new "yes", which could lead it to act by a second way of being allowed.
                let cached = if progress.in_doubt { None } else { self.opa.cache.get(&key, now) };
                if let Some((answer, renews)) = cached {
                    progress.note_age(answer.asked);
                    if renews {
                        progress.aging.push(question.clone());
                    }
                }
                let answer = cached.map(|(answer, _)| answer);
                progress.held.insert(key, Held { question, answer, is_logged: false });
                answer
            }
        };
        progress.in_doubt |= answer.is_none();
        progress.has_unanswered |= answer.is_none();
        answer.is_some_and(|answer| answer.allowed)
    }

    /// Whether a "no" is final, and has not been logged for this request.
    pub(crate) fn logs_denial(&self, action: Action<'_>) -> bool {
        let progress = &mut *self.progress.lock();
        let is_new = |held: &mut Held| !std::mem::replace(&mut held.is_logged, true);
        !progress.in_doubt && progress.held.get_mut(&self.context.key_of(action)).is_none_or(is_new)
    }

    /// Whether a refusal is final, and no earlier run has told the audit trail of it.
    pub fn records_refusal(&self, action: &str, resource: &str) -> bool {
        let progress = &mut *self.progress.lock();
        !progress.in_doubt && progress.refused.insert((action.into(), resource.into()))
    }

    /// Some "no" of this run was only for now.
    pub fn is_in_doubt(&self) -> bool {
        self.progress.lock().in_doubt
    }

    /// Comes before anything that must not happen twice, or on a wrong "no". False if the run is in doubt.
    pub fn begin_acting(&self) -> bool {
        let progress = &mut *self.progress.lock();
        progress.has_acted |= !progress.in_doubt;
        !progress.in_doubt
    }

    /// As [`Inquiry::begin_acting`], but first lets the handler's other futures ask their questions.
    pub async fn wait_to_act(&self) -> bool {
        poll_fn(|context| {
            let progress = &mut *self.progress.lock();
            if progress.in_doubt || progress.has_acted || progress.polled_at.is_none() {
                return Poll::Ready(!progress.in_doubt);
            }
            progress.waiting_to_act.push(context.waker().clone());
            Poll::Pending
        })
        .await
    }

    /// Repeats `ask` until all that it asks has its answer. The handler waits here, and need not run again.
    pub async fn ask_ahead(&self, mut ask: impl FnMut()) {
        while !self.is_in_doubt() {
            ask();
            {
                let progress = &mut *self.progress.lock();
                if progress.polled_at.is_none() || !std::mem::take(&mut progress.in_doubt) {
                    return;
                }
            }
            yield_now().await;
        }
    }

    /// Runs a handler until it gets through with no doubt.
    pub async fn run<F: Future>(
        &self,
        waiter: &impl Waiter,
        handler: impl FnMut() -> F,
    ) -> Result<F::Output, Unanswered> {
        let mut handler = Some(handler);
        let mut room = None;
        for _ in 0..RUNS_MAX {
            let Some(work) = handler.as_mut().map(|handler| handler()) else {
                return Err(Unanswered::for_limit(
                    "it needed another answer of the Open Policy Agent after it had begun to act",
                ));
            };
            let has_room_for = room.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
            let long_list = {
                let mut work = pin!(work);
                loop {
                    let polled = self.poll(waiter, work.as_mut()).await?;
                    // It holds the request, whose memory a handler that has acted may give back.
                    handler.take_if(|_| self.progress.lock().has_acted);
                    let long_list = self.forget_long_list(has_room_for);
                    match polled {
                        _ if self.is_in_doubt() => break long_list,
                        Poll::Ready(output) => return Ok(output),
                        Poll::Pending => pending!(),
                    }
                }
            };
            if let Some(questions) = long_list {
                room = None;
                let crowded = |_| {
                    Unanswered::for_limit("other long lists for the Open Policy Agent have kept it waiting too long")
                };
                let entered = async {
                    room = timeout(LIST_TIMEOUT, self.opa.room_for(&self.context, questions)).await.map_err(crowded)?;
                    Ok(())
                };
                waiter.wait(Box::pin(entered)).await?;
            }
            self.fetch_answers(waiter).await?;
            self.progress.lock().in_doubt = false;
        }
        Err(Unanswered::for_limit(&format!("it asks the Open Policy Agent in more than {RUNS_MAX} rounds")))
    }

    /// If the run would wait with many more questions than it has room for, puts it in doubt and gives their number.
    /// One that has acted asks about what its request or its session names, whose memory is counted already.
    fn forget_long_list(&self, has_room_for: usize) -> Option<usize> {
        let progress = &mut *self.progress.lock();
        let questions = progress.held.len();
        let is_long = questions > has_room_for + QUESTIONS_PER_QUERY;
        if !is_long || !progress.has_unanswered || progress.has_acted || progress.has_too_many {
            return None;
        }
        *progress = Progress { in_doubt: true, refused: std::mem::take(&mut progress.refused), ..Progress::default() };
        Some(questions)
    }

    async fn poll<F: Future>(
        &self,
        waiter: &impl Waiter,
        mut work: Pin<&mut F>,
    ) -> Result<Poll<F::Output>, Unanswered> {
        let now = self.fetch_answers(waiter).await?;
        self.progress.lock().polled_at = Some(now);
        let mut polled = poll!(work.as_mut());
        if polled.is_pending() && self.is_in_doubt() {
            // It may have paused in a long list only to be fair, and the rest of its questions belong in this round.
            polled = poll!(unconstrained(work));
        }
        let progress = &mut *self.progress.lock();
        progress.polled_at = None;
        let waiting = std::mem::take(&mut progress.waiting_to_act);
        if !progress.in_doubt && !waiting.is_empty() {
            progress.has_acted = true;
            waiting.into_iter().for_each(Waker::wake);
        }
        if !progress.aging.is_empty() {
            self.opa.renew(&self.context, std::mem::take(&mut progress.aging));
        }
        Ok(polled)
    }

    /// Gives a time at which every question that is held has an answer that may be used.
    async fn fetch_answers(&self, waiter: &impl Waiter) -> Result<Instant, Unanswered> {
        // While some answers are fetched, others may expire.
        for _ in 0..3 {
            let now = Instant::now();
            let Some(questions) = self.open_questions(now)? else { return Ok(now) };
            let mut answers = Vec::new();
            let answered = async { self.opa.answers(&self.context, questions).await.map(|all| answers = all) };
            waiter.wait(Box::pin(answered)).await?;
            let progress = &mut *self.progress.lock();
            for (key, answer) in answers {
                progress.held.entry(key).and_modify(|held| held.answer = Some(answer));
            }
            progress.has_unanswered = false;
            progress.oldest = progress.held.values().filter_map(|held| Some(held.answer?.asked)).min();
        }
        let now = Instant::now();
        match self.open_questions(now)? {
            None => Ok(now),
            Some(_) => Err(self.opa.fail("its answers expire before they have all come; raise --opa-cache")),
        }
    }

    fn open_questions(&self, now: Instant) -> Result<Option<Vec<Question>>, Unanswered> {
        let progress = self.progress.lock();
        if progress.has_too_many {
            let limit =
                format!("it has more than {QUESTIONS_MAX} questions for the Open Policy Agent; send it in parts");
            return Err(Unanswered::for_limit(&limit));
        }
        let has_expired = |asked| self.opa.cache.has_expired(asked, now);
        if !progress.has_unanswered && !progress.oldest.is_some_and(has_expired) {
            return Ok(None);
        }
        let is_open = |held: &&Held| held.answer.is_none_or(|answer| self.opa.cache.is_aging(answer.asked, now));
        Ok(Some(progress.held.values().filter(is_open).map(|held| held.question.clone()).collect()))
    }
}
