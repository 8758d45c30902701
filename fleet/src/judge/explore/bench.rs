//! How long each producer takes to answer a question. Errors and silence are counted apart from the replies.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::explored;
use crate::judge::{Fault, Findings, brokers, span};
use crate::keys::{self, Class, ProducerId};
use crate::model::{Arrival, Model};
use crate::observation::{Sample, Seen};
use crate::report::explored::{Explored, Latencies, OriginLatency};
use crate::served::INTROSPECT;

/// The quantiles are of each producer's last replies.
const TIMES_MAX: usize = 1000;

const SLOW: Fault = Fault {
    id: "origin-slow",
    remedy: "Its host is starved of CPU, or far away. Compare it with the others in its zone.",
};
const SILENT: Fault =
    Fault { id: "origin-silent", remedy: "It holds its token, but is paused or cut off. Look at its host." };
const FAILING: Fault = Fault { id: "origin-failing", remedy: "Run sakia fleet get introspect for its error." };

#[derive(Default)]
pub struct Bench {
    origins: BTreeMap<ProducerId, Answers>,
}

#[derive(Default)]
struct Answers {
    times_us: VecDeque<u64>,
    replies: u64,
    errors: u64,
    silent: u64,
}

impl Bench {
    /// A key to ask on for each producer that is there: its registry, which every one serves.
    pub fn questions(model: &Model) -> impl Iterator<Item = String> {
        model.table.present(model.base()).map(|(id, _)| id.key(Class::Rpc, INTROSPECT))
    }

    pub fn hear(&mut self, model: &Model, arrival: &Arrival) {
        let (Seen::Sample(Sample { key, .. }) | Seen::Unanswered { key, .. }) = &arrival.seen else { return };
        let is_question = |it: &keys::Parts| (it.base, it.class, it.subject) == (model.base(), Class::Rpc, INTROSPECT);
        let Some(parts) = keys::split(key).ok().filter(is_question) else { return };
        let Some(producer) = model.table.producer(&parts) else { return };
        let has_gone = producer.is_alive == Some(false);
        let answers = self.origins.entry(parts.id()).or_default();
        match &arrival.seen {
            Seen::Sample(Sample { took_us: Some(took_us), .. }) => {
                answers.replies += 1;
                answers.times_us.push_front(*took_us);
                answers.times_us.truncate(TIMES_MAX);
            }
            _ if has_gone => {}
            Seen::Unanswered { error: Some(_), .. } => answers.errors += 1,
            Seen::Unanswered { error: None, .. } => answers.silent += 1,
            _ => {}
        }
    }

    /// `limit` is for each producer's median.
    pub fn report(mut self, model: &Model, limit: Duration) -> Explored<Latencies> {
        model.table.present(model.base()).for_each(|(id, _)| _ = self.origins.entry(id.clone()).or_default());
        let [mut slow, mut silent, mut failing]: [Findings; 3] = Default::default();
        let mut origins = Vec::new();
        for (id, answers) in self.origins {
            let mut times = Vec::from(answers.times_us);
            times.sort_unstable();
            let quantile = |percent: usize| times.get((times.len() * percent).div_ceil(100).saturating_sub(1)).copied();
            match quantile(50) {
                Some(us) if Duration::from_micros(us) > limit => {
                    slow.faults.push(format!("{id}: the median is {}", span(us / 1000)))
                }
                Some(_) => {}
                None => slow.gaps.push(format!("no reply of {id} was timed")),
            }
            silent
                .faults
                .extend((answers.silent > 0).then(|| format!("{id}: questions not answered: {}", answers.silent)));
            failing.faults.extend((answers.errors > 0).then(|| format!("{id}: errors: {}", answers.errors)));
            let [p50_ms, p99_ms, max_ms] = [50, 99, 100].map(|percent| quantile(percent).map(|us| us as f64 / 1000.0));
            let Answers { replies, errors, silent, .. } = answers;
            origins.push(OriginLatency {
                origin: id.origin,
                producer: id.name,
                replies,
                errors,
                silent,
                p50_ms,
                p99_ms,
                max_ms,
            });
        }
        if origins.is_empty() {
            slow.gaps.push(format!("no producer is heard under the base {:?}", model.base()));
        }
        origins.sort_by_key(|it| std::cmp::Reverse((it.silent, it.errors, it.p50_ms.map_or(u64::MAX, f64::to_bits))));
        // One that has been paused for long has lost its token, and would not be asked at all.
        let missing = model.fleet().ok().map(|fleet| (brokers::MISSING, brokers::any_missing(&fleet)));
        explored(
            model,
            [(SLOW, slow), (SILENT, silent), (FAILING, failing)].into_iter().chain(missing),
            Latencies { origins },
        )
    }
}
