//! The answers that are remembered. The one that was used longest ago makes room.

use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;
use sakia_kernels::opa::{AnswerFacts, CacheAdmission, opa_cache_admission};
use tokio::time::Instant;

use super::input::Key;

/// Twice what one request may ask, so that no single request pushes out all that others use.
const ANSWERS_MAX: usize = 2 * super::QUESTIONS_MAX;

#[derive(Clone, Copy)]
pub(super) struct Answer {
    pub allowed: bool,
    /// When the question was sent.
    pub asked: Instant,
}

pub(super) struct Cache {
    lifetime: Duration,
    /// With each, whether it is being renewed.
    answers: Mutex<LruCache<Key, (Answer, bool)>>,
}

impl Cache {
    pub fn new(lifetime: Duration) -> Cache {
        // A cache with a capacity takes all its memory at once.
        Cache { lifetime, answers: Mutex::new(LruCache::unbounded()) }
    }

    fn admission(&self, asked: Instant, now: Instant, renewing: bool) -> CacheAdmission {
        let millis = |time: Duration| time.as_millis().try_into().unwrap_or(u64::MAX);
        let age_ms = millis(now.saturating_duration_since(asked));
        opa_cache_admission(AnswerFacts { age_ms, lifetime_ms: millis(self.lifetime), renewing })
    }

    pub fn has_expired(&self, asked: Instant, now: Instant) -> bool {
        self.admission(asked, now, true) == CacheAdmission::Expired
    }

    /// An answer that may be used, and whether the caller is to renew it.
    pub fn get(&self, key: &Key, now: Instant) -> Option<(Answer, bool)> {
        let mut answers = self.answers.lock();
        let (answer, renewing) = answers.get_mut(key)?;
        let admission = self.admission(answer.asked, now, *renewing);
        let renews = admission == CacheAdmission::UseAndRenew;
        *renewing |= renews;
        (admission != CacheAdmission::Expired).then_some((*answer, renews))
    }

    /// Lets the next request that uses one of these answers renew it.
    pub fn end_renewal(&self, keys: &[Key]) {
        for key in keys {
            self.answers.lock().peek_mut(key).into_iter().for_each(|(_, renewing)| *renewing = false);
        }
    }

    /// It has expired, or is worth asking for again.
    pub fn is_aging(&self, asked: Instant, now: Instant) -> bool {
        self.admission(asked, now, false) != CacheAdmission::Use
    }

    pub fn get_young(&self, key: &Key, now: Instant) -> Option<Answer> {
        let answer = self.answers.lock().get(key)?.0;
        (!self.is_aging(answer.asked, now)).then_some(answer)
    }

    pub fn put(&self, key: Key, answer: Answer) {
        let mut answers = self.answers.lock();
        answers.put(key, (answer, false));
        // Each new answer takes up to two expired ones away, so the memory follows the traffic down.
        for _ in 0..2 {
            let is_stale = answers.peek_lru().is_some_and(|(_, (old, _))| self.has_expired(old.asked, answer.asked));
            if is_stale || answers.len() > ANSWERS_MAX {
                answers.pop_lru();
            }
        }
    }
}
