//! Makes a broker's bundle, when it is asked for.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::registry::PAYLOAD_BYTES_MAX;
use crate::report::documents::{Alert, Bundle, BundleContent, Health, PastAlert};

const ENDED_ALERTS_MAX: usize = 64;
/// However many ask, a bundle is made no more often than this.
const INTERVAL: Duration = Duration::from_secs(1);

/// Gives the settings that may be shared, and Prometheus text that names nothing.
pub type Gather = Box<dyn Fn() -> (BTreeMap<String, String>, String) + Send + Sync>;

pub(crate) struct Bundler {
    gather: Gather,
    recent: Mutex<Recent>,
    made: Mutex<Option<(Instant, Arc<[u8]>)>>,
}

#[derive(Default)]
struct Recent {
    health: Health,
    firing: Vec<PastAlert>,
    ended: VecDeque<PastAlert>,
}

impl Bundler {
    pub fn new(gather: Gather) -> Bundler {
        Bundler { gather, recent: Mutex::default(), made: Mutex::default() }
    }

    pub fn note(&self, health: Health, firing: impl Iterator<Item = Alert>, ended: impl Iterator<Item = Alert>) {
        let mut recent = self.recent.lock();
        recent.firing = firing.map(|alert| PastAlert { alert, until_ms: None }).collect();
        ended.for_each(|alert| recent.ended.push_front(PastAlert { alert, until_ms: Some(health.time_ms) }));
        recent.ended.truncate(ENDED_ALERTS_MAX);
        recent.health = health;
    }

    pub fn bundle(&self) -> Arc<[u8]> {
        let mut made = self.made.lock();
        made.take_if(|(at, _)| at.elapsed() >= INTERVAL);
        Arc::clone(&made.get_or_insert_with(|| (Instant::now(), self.make().unwrap_or_default().into())).1)
    }

    fn make(&self) -> serde_json::Result<Vec<u8>> {
        let (settings, metrics) = (self.gather)();
        let recent = self.recent.lock();
        let findings = recent.firing.iter().chain(&recent.ended).cloned().collect();
        let mut content =
            BundleContent { health: recent.health.clone(), settings, findings, ..BundleContent::default() };
        drop(recent);
        // A kibibyte is left for the hash and the counts.
        let mut bytes = serde_json::to_vec(&content)?.len() + 1024;
        let mut lines: Vec<_> = metrics.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
        // If some must go, it is buckets of histograms.
        lines.sort_by_key(|line| (line.contains("_bucket{"), line.split(['{', ' ']).next()));
        for line in lines {
            bytes += serde_json::to_vec(line)?.len() + 1;
            match bytes <= PAYLOAD_BYTES_MAX {
                true => content.metrics.push(line.into()),
                false => content.metrics_dropped += 1,
            }
        }
        serde_json::to_vec(&Bundle::of(&content)?)
    }
}
