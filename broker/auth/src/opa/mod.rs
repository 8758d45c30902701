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
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout};

use self::cache::{Answer, Cache};
pub use self::input::RequestHeader;
pub(crate) use self::input::{Action, Context};
use self::input::{Key, Question};
pub use self::inquiry::{Inquiry, Unanswered};
use self::server::Fault;
pub use self::server::OpaConfig;
use crate::Cluster;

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

pub(crate) struct Opa {
    server: OpaConfig,
    cache: Cache,
    cluster: Arc<dyn Cluster>,
    /// The queues that someone is in.
    queues: Mutex<BTreeMap<Key, Weak<Semaphore>>>,
}

impl Opa {
    pub(crate) fn new(server: OpaConfig, cluster: Arc<dyn Cluster>) -> Opa {
        metrics::counter!("sakia_opa_failures_total").increment(0);
        Opa { cache: Cache::new(server.lifetime), server, cluster, queues: Mutex::default() }
    }

    /// Asks again in the background. If that fails the answers expire, and whoever needs one then asks for itself.
    fn renew(self: &Arc<Self>, context: &Arc<Context>, questions: Vec<Question>) {
        let (opa, context) = (Arc::clone(self), Arc::clone(context));
        self.cluster.spawn(Box::pin(async move { drop(opa.answers(&context, questions).await) }));
    }

    /// An answer to each question, in any order. Those that were had before a failure stay in the cache.
    async fn answers(&self, context: &Context, questions: Vec<Question>) -> Result<Vec<(Key, Answer)>, Unanswered> {
        let limit = WAIT_TIMEOUT + Duration::from_secs((questions.len() / QUESTIONS_PER_QUERY) as u64);
        let answers = timeout(limit, self.ask_in_turns(context, questions)).await;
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
