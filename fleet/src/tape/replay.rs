//! Publishing a recording again, with its tokens and its answers to queries, so that live tools can read it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::bus::outlet::{Publication, Retained};
use crate::bus::seal::Body;
use crate::bus::session::{Declared, Session, Sink};
use crate::bus::{Bus, BusError, Sample, Via};
use crate::keys::{self, Class, Parsed};
use crate::registry::{self, Qos};
use crate::selector::overlap;

const TOKENS_MAX: usize = 2048;
const RETAINED_BYTES_MAX: usize = 128 << 20;

pub struct Replayer {
    session: Session,
    recorded_base: String,
    base: String,
    retained: Arc<Retained>,
    /// The largest payload that each retained key has had.
    sizes: BTreeMap<String, usize>,
    retained_bytes: usize,
    tokens: BTreeMap<String, Declared>,
    _queryables: [Declared; 2],
}

impl Replayer {
    /// Publishes under the bus's base. Unless `force` is given, that must be neither in use nor one that `objection`
    /// speaks against.
    pub fn start(bus: &Bus, recorded_base: &str, objection: Option<&str>, force: bool) -> Result<Replayer, BusError> {
        let base = bus.base().to_owned();
        let refuse =
            |why: &str| BusError(format!("the base {base:?} {why}; choose another with --zenoh-base, or --force"));
        if let Some(objection) = objection.filter(|_| !force) {
            return Err(refuse(objection));
        }
        let attempts = bus.endpoints().iter().map(|endpoint| bus.connect(endpoint));
        let mut failure = BusError("there is no endpoint to connect to".into());
        let session = attempts.filter_map(|it| it.map_err(|error| failure = error).ok()).next().ok_or(failure)?;
        if !force && has_tokens(&session, &base)? {
            return Err(refuse("has live producers"));
        }
        let retained = Arc::new(Retained::default());
        let serve = |scope: &str| {
            let scope = keys::under(&base, scope);
            let retained = Arc::clone(&retained);
            session.serve(&scope.clone(), move |selector| retained.answer(&scope, selector, true).or(Ok(Vec::new())))
        };
        Ok(Replayer {
            _queryables: [serve("v1/*/state/**")?, serve("v1/*/@rpc/**")?],
            session,
            recorded_base: recorded_base.into(),
            base,
            retained,
            sizes: BTreeMap::new(),
            retained_bytes: 0,
            tokens: BTreeMap::new(),
        })
    }

    pub fn base(&self) -> &str {
        &self.base
    }

    /// Says whether it was sent. A key outside the recording's base, or with a wildcard, is not.
    pub fn send(&mut self, sample: &Sample) -> Result<bool, BusError> {
        // What a router said of itself was no part of the traffic.
        if sample.key.starts_with("@/") {
            return Ok(true);
        }
        let rest = keys::strip_base(&self.recorded_base, &sample.key).filter(|rest| rest.starts_with("v1/"));
        let Some(key) = rest.map(|rest| keys::under(&self.base, rest)) else { return Ok(false) };
        if key.contains('*') || !overlap(&key, &key) {
            return Ok(false);
        }
        if self.session.other_end().is_none() {
            return Err(BusError("the connection to the bus was lost".into()));
        }
        if sample.via == Via::Token {
            if sample.delete {
                self.tokens.remove(&key);
            } else if self.tokens.len() >= TOKENS_MAX {
                return Ok(false);
            } else if !self.tokens.contains_key(&key) {
                self.tokens.insert(key.clone(), self.session.token(&key)?);
            }
            return Ok(true);
        }
        let class = keys::split(&key).ok().map(|parts| parts.class);
        let subject = match keys::parse(&self.base, &key) {
            Parsed::Ours { class, subject, .. } => registry::find(class, subject),
            Parsed::Foreign | Parsed::Malformed(_) => None,
        };
        let payload = (!sample.delete).then(|| sample.bytes.as_slice().into());
        let named = Body { payload, seal: None, marks: sample.marks };
        // A recording is sent whole, however slow its listeners are.
        let publication = Publication { key, named, unnamed: None, qos: Qos::Transition };
        if matches!(class, Some(Class::State | Class::Rpc)) && self.has_room(&publication.key, sample.bytes.len()) {
            self.retained.keep(&publication, subject.map(|subject| subject.ttl));
        }
        if class != Some(Class::Rpc) {
            self.session.publish(&publication.key, &publication.named, publication.qos)?;
        }
        Ok(true)
    }

    /// The recorder connected anew, and the tokens that still stood follow.
    pub fn drop_tokens(&mut self) {
        self.tokens.clear();
    }

    fn has_room(&mut self, key: &str, payload_bytes: usize) -> bool {
        let size = 2 * key.len() + payload_bytes + size_of::<Publication>();
        let more = size.saturating_sub(self.sizes.get(key).copied().unwrap_or_default());
        let fits = self.retained_bytes + more <= RETAINED_BYTES_MAX;
        if fits && more > 0 {
            self.retained_bytes += more;
            self.sizes.insert(key.to_owned(), size);
        }
        fits
    }
}

impl Drop for Replayer {
    fn drop(&mut self) {
        self.session.close();
    }
}

fn has_tokens(session: &Session, base: &str) -> Result<bool, BusError> {
    let found = Arc::new(AtomicBool::new(false));
    let noted = Arc::clone(&found);
    let sink: Sink = Arc::new(move |_| noted.store(true, Ordering::SeqCst));
    let asked = session.ask(&keys::under(base, "v1/**"), Via::Token, &sink)?;
    while !asked.is_over() {
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(found.load(Ordering::SeqCst))
}
