//! An Open Policy Agent, which decides in place of the ACLs. This module takes turns at asking it.
//!
//! | module | holds |
//! |---|---|
//! | `inquiry` | the questions of one request, and how a handler that cannot wait gets its answers |
//! | `input` | a question, its key, and its JSON |
//! | `cache` | the answers that are remembered |
//! | `server` | OPA's HTTP API |

mod cache;
mod input;
mod inquiry;
mod server;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::future::try_join_all;
use parking_lot::Mutex;
use sakia_state::proto::{AclOperation as Operation, ResourceType};
use sakia_state::security::CLUSTER_NAME;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{Instant, sleep, timeout};

use self::cache::{Answer, Cache};
pub use self::input::RequestHeader;
pub(crate) use self::input::{Action, Context};
use self::input::{Key, Question};
pub use self::inquiry::{Inquiry, Unanswered, Waiter};
use self::server::Fault;
pub use self::server::OpaConfig;
use crate::{Auth, Cluster, Listener};

/// Of one request. It may have as many elements.
const QUESTIONS_MAX: usize = 250_000;
/// Up to so many questions go one by one, as the plugin sends them, so that each has its line in OPA's decision log.
const SINGLES_MAX: usize = 100;
/// The same for a server that withholds its Query API.
const SINGLES_MAX_WITHOUT_QUERIES: usize = 2000;
/// A turn is for so many single questions at once, or for one query of so many.
const SINGLES_PER_TURN: usize = 8;
const QUESTIONS_PER_QUERY: usize = 1000;
const TURNS_MAX: usize = 32;
const TURNS_PER_CLIENT_MAX: usize = 4;
/// For all the turns that one list of questions takes. A long list gets a second more for each query.
const WAIT_TIMEOUT: Duration = Duration::from_secs(20);
/// For the turn of a long list to begin.
const LIST_TIMEOUT: Duration = Duration::from_secs(60);
const RENEWAL_RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// Well within the time for which a finding stands.
const PROBE_INTERVAL: Duration = Duration::from_secs(20);

pub(crate) struct Opa {
    server: OpaConfig,
    cache: Cache,
    cluster: Arc<dyn Cluster>,
    /// The queues that someone is in.
    queues: Mutex<BTreeMap<Key, Weak<Semaphore>>>,
    /// Counts the questions of the long lists that are being asked, which bounds their memory.
    listed: Arc<Semaphore>,
    /// When a call last ended other than by its time-out.
    heard_at: Mutex<Instant>,
    /// The server takes calls and answers none, so only the probe waits for it.
    is_silent: watch::Sender<bool>,
}

impl Opa {
    pub(crate) fn new(server: OpaConfig, cluster: Arc<dyn Cluster>) -> Opa {
        metrics::counter!("sakia_opa_failures_total").increment(0);
        Opa {
            cache: Cache::new(server.lifetime),
            server,
            cluster,
            queues: Mutex::default(),
            listed: Arc::new(Semaphore::new(QUESTIONS_MAX)),
            heard_at: Mutex::new(Instant::now()),
            is_silent: watch::Sender::new(false),
        }
    }

    /// Asks a question of its own until there is a decision: at the start, and whenever the server has fallen silent.
    pub(crate) async fn probe(self: Arc<Self>) {
        let header =
            RequestHeader { client_id: "sakia".into(), api_key: 3, api_version: 0, header_version: 1, software: None };
        let json = Context::new("User:ANONYMOUS", "127.0.0.1", &Listener::new(String::new(), Auth::None, None), header)
            .to_json();
        let action =
            Action { operation: Operation::Describe, resource_type: ResourceType::Cluster, name: Some(CLUSTER_NAME) };
        let question = Question::new(Key::default(), action);
        loop {
            let fault = self.server.ask_one(&json, &question).await.err();
            self.is_silent.send_replace(fault.as_ref().is_some_and(|fault| fault.is_timeout));
            match fault {
                Some(fault) => {
                    self.fail(&fault.reason);
                    _ = timeout(PROBE_INTERVAL, self.silence()).await;
                }
                None => self.silence().await,
            }
        }
    }

    async fn silence(&self) {
        _ = self.is_silent.subscribe().wait_for(|is_silent| *is_silent).await;
    }

    /// Asks again in the background. If that fails, a later request that uses the answers tries again.
    fn renew(self: &Arc<Self>, context: &Arc<Context>, questions: Vec<Question>) {
        let (opa, context) = (Arc::clone(self), Arc::clone(context));
        self.cluster.spawn(Box::pin(async move {
            let keys: Vec<Key> = questions.iter().map(|question| question.key).collect();
            if opa.answers(&context, questions).await.is_err() {
                sleep(RENEWAL_RETRY_INTERVAL).await;
                opa.cache.end_renewal(&keys);
            }
        }));
    }

    /// Waits until a request may hold so many questions. A client has one place in the queue, however much it asks.
    async fn room_for(&self, context: &Context, questions: usize) -> Option<OwnedSemaphorePermit> {
        // A queue apart from that for the client's calls.
        let _own = self.turn(context.client_key().map(|byte| !byte), 1).await;
        Arc::clone(&self.listed).acquire_many_owned(questions as u32).await.ok()
    }

    /// An answer to each question, in any order. Those that were had before a failure stay in the cache.
    async fn answers(&self, context: &Context, questions: Vec<Question>) -> Result<Vec<(Key, Answer)>, Unanswered> {
        let limit = WAIT_TIMEOUT + Duration::from_secs((questions.len() / QUESTIONS_PER_QUERY) as u64);
        let answers = tokio::select! {
            biased;
            () = self.silence() => Ok(Err(Fault::new("a call has timed out, and it has answered none since"))),
            answers = timeout(limit, self.ask_in_turns(context, questions)) => answers,
        };
        let too_slow = |_| Fault::new(format!("a request has waited {} s", limit.as_secs()));
        answers.map_err(too_slow).flatten().map_err(|fault| self.fail(&fault.reason))
    }

    fn fail(&self, reason: &str) -> Unanswered {
        let reason = format!("the Open Policy Agent gives no decision: {reason}");
        metrics::counter!("sakia_opa_failures_total").increment(1);
        self.cluster.report_opa_failure(&reason);
        Unanswered(reason)
    }

    async fn ask_in_turns(&self, context: &Context, mut open: Vec<Question>) -> Result<Vec<(Key, Answer)>, Fault> {
        let mut found = Vec::new();
        self.take_known(&mut open, &mut found);
        let json = context.to_json();
        let mut together = open.len() > SINGLES_MAX;
        while !open.is_empty() {
            let count = if together { QUESTIONS_PER_QUERY } else { SINGLES_PER_TURN };
            let mut questions = open.split_off(open.len().saturating_sub(count));
            // Requests that could ask the same go one at a time, so the later ones find it in the cache.
            let _alone = self.turn(context.key(), 1).await;
            self.take_known(&mut questions, &mut found);
            if questions.is_empty() {
                continue;
            }
            // A client has only a few places in the common queue, however much it asks.
            let _own = self.turn(context.client_key(), TURNS_PER_CLIENT_MAX).await;
            let _common = self.turn(Key::default(), TURNS_MAX).await;
            let asked = Instant::now();
            let decided = match together {
                true => self.server.ask_together(&json, &questions).await,
                false => try_join_all(questions.iter().map(|question| self.server.ask_one(&json, question))).await,
            };
            if !decided.as_ref().is_err_and(|fault| fault.is_timeout) {
                *self.heard_at.lock() = Instant::now();
            } else if *self.heard_at.lock() <= asked {
                // Otherwise only this question is slow, and must not fail those of others.
                self.is_silent.send_replace(true);
            }
            match decided {
                Ok(decisions) => {
                    for (Question { key, .. }, allowed) in questions.into_iter().zip(decisions) {
                        self.cache.put(key, Answer { allowed, asked });
                        found.push((key, Answer { allowed, asked }));
                    }
                }
                Err(fault) if fault.is_withheld && open.len() + questions.len() <= SINGLES_MAX_WITHOUT_QUERIES => {
                    together = false;
                    open.append(&mut questions);
                }
                Err(fault) => return Err(fault),
            }
        }
        Ok(found)
    }

    fn take_known(&self, questions: &mut Vec<Question>, found: &mut Vec<(Key, Answer)>) {
        let now = Instant::now();
        questions.retain(|it| self.cache.get_young(&it.key, now).map(|answer| found.push((it.key, answer))).is_none());
    }

    /// Waits in a queue that lets `turns` through at once, in the order in which they came.
    async fn turn(&self, queue: Key, turns: usize) -> Option<OwnedSemaphorePermit> {
        let semaphore = {
            let mut queues = self.queues.lock();
            queues.get(&queue).and_then(Weak::upgrade).unwrap_or_else(|| {
                queues.retain(|_, semaphore| semaphore.strong_count() > 0);
                let semaphore = Arc::new(Semaphore::new(turns));
                queues.insert(queue, Arc::downgrade(&semaphore));
                semaphore
            })
        };
        semaphore.acquire_owned().await.ok()
    }
}
