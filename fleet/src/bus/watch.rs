//! Listening to a fleet, as an endless run of observations.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::agenda::Agenda;
use super::session::{Declared, OpenQuery, Received, Session, Sink};
use super::trust::Trust;
use super::{Bus, BusError, Endpoint, Interest, Observation, Sample, Seen, Via};
use crate::keys;
use crate::registry::ATTEST;

const QUEUED_BYTES_MAX: usize = 16 << 20;
const SAMPLE_OVERHEAD_BYTES: usize = 512;
const TICK: Duration = Duration::from_millis(50);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// Producers that keep appearing, each with questions of its own, do not hold up the end of a survey for longer.
const SURVEY_TIMEOUT: Duration = Duration::from_secs(12);
const SLOW_SURVEY: Duration = Duration::from_secs(1);
const FALLBACKS_MAX: usize = 8;
/// Tokens that vanish together with the connection say nothing of their brokers.
const TOKEN_LOSS_DELAY: Duration = Duration::from_millis(50);

/// Yields at least a [`Seen::Tick`] every 50 ms while it is connected, and reconnects by itself.
pub struct Watch {
    bus: Bus,
    interest: Arc<Interest>,
    /// A broker's own session, which is neither opened nor closed here.
    own: Option<Session>,
    fallbacks: Vec<Endpoint>,
    began: Instant,
    link: Option<Link>,
    retry_at: Instant,
    is_lost: bool,
    trust: Trust,
}

struct Link {
    session: Session,
    other_end: Option<String>,
    inbox: Arc<Inbox>,
    sink: Sink,
    _subscribers: Vec<Declared>,
    survey: Option<Survey>,
    agenda: Agenda,
    checked_at: Instant,
    /// Until this many more samples are taken, all arrived well before the connection was last seen to stand.
    confirmed_samples: usize,
}

struct Survey {
    began: Instant,
    /// Those that are not over yet.
    questions: Vec<(String, Via, OpenQuery)>,
    /// Once every question is over, how much of what was queued then is left, however fast more arrives.
    unread: Option<usize>,
}

impl Survey {
    fn start(session: &Session, sink: &Sink, asked: impl Iterator<Item = (String, Via)>) -> Result<Survey, BusError> {
        let questions = asked.map(|(selector, via)| session.ask(&selector, via, sink).map(|it| (selector, via, it)));
        Ok(Survey { began: Instant::now(), questions: questions.collect::<Result<_, _>>()?, unread: None })
    }

    /// Tells `sink` of the questions that someone did not answer in time. For tokens, that is the other end itself.
    fn pursue(&mut self, sink: &Sink) -> Result<(), &'static str> {
        for (key, via, question) in self.questions.extract_if(.., |(.., question)| question.is_over()) {
            match via {
                _ if !question.has_timed_out() => {}
                Via::Token => return Err("the broker or router at the other end has stopped answering"),
                Via::Reply | Via::Publication => sink((Seen::Unanswered { key, error: None }, None)),
            }
        }
        Ok(())
    }
}

#[derive(Default)]
struct Inbox {
    queue: Mutex<Queue>,
    filled: Condvar,
}

#[derive(Default)]
struct Queue {
    samples: VecDeque<Received>,
    bytes: usize,
    dropped: u64,
    dropped_token: bool,
}

fn weight(seen: &Seen) -> usize {
    SAMPLE_OVERHEAD_BYTES
        + match seen {
            Seen::Sample(sample) => sample.key.len() + sample.bytes.len(),
            Seen::Unanswered { key, error } => key.len() + error.as_ref().map_or(0, String::len),
            _ => 0,
        }
}

impl Inbox {
    fn push(&self, (seen, seal): Received) {
        let mut queue = self.queue.lock();
        if queue.bytes + weight(&seen) <= QUEUED_BYTES_MAX {
            queue.bytes += weight(&seen);
            queue.samples.push_back((seen, seal));
        } else {
            queue.dropped += 1;
            queue.dropped_token |= matches!(seen, Seen::Sample(Sample { via: Via::Token, .. }));
        }
        self.filled.notify_one();
    }
}

impl Watch {
    /// Listens through the first of the bus's endpoints that can be reached.
    pub fn new(bus: Bus, interest: Interest) -> Watch {
        Watch {
            bus,
            interest: Arc::new(interest),
            own: None,
            fallbacks: Vec::new(),
            began: Instant::now(),
            link: None,
            retry_at: Instant::now(),
            is_lost: false,
            trust: Trust::default(),
        }
    }

    pub(crate) fn on(bus: Bus, session: Session) -> Watch {
        let interest = Interest::in_brokers(bus.base()).with_history().with_schemas();
        let mut watch = Watch::new(bus, interest);
        watch.own = Some(session);
        watch
    }

    /// Asks on one key soon, unless that is being asked already. The answer or its absence is observed.
    pub fn ask(&mut self, key: String) {
        self.link.iter_mut().for_each(|link| link.agenda.add(key.clone()));
    }

    /// Asks whether the bus still answers, since one that has stood still for seconds looks quiet. Says whether
    /// [`Seen::Surveyed`] or [`Seen::Lost`] will follow, after the answers to all open questions.
    pub fn close_window(&mut self) -> bool {
        let Some(link) = &mut self.link else { return false };
        if link.survey.is_none() {
            link.survey = Survey::start(&link.session, &link.sink, self.interest.closing()).ok();
        }
        link.survey.is_some()
    }

    /// Names other brokers through which to go on if the connection is lost. TLS is never traded for plain TCP.
    pub fn fall_back_on(&mut self, endpoints: impl IntoIterator<Item = Endpoint>) {
        let given = self.bus.endpoints();
        let suits = |other: &Endpoint| {
            let alike = |it: &Endpoint| it.tls == other.tls && it.is_loopback() == other.is_loopback();
            !given.contains(other) && given.iter().any(alike)
        };
        self.fallbacks = endpoints.into_iter().filter(suits).take(FALLBACKS_MAX).collect();
    }

    /// Also gives the id of the listener whose owner is to be believed. A fallback's is not: whoever has the address
    /// of a broker that died could answer there.
    fn open(&self) -> Result<(Session, Option<String>), BusError> {
        if let Some(own) = &self.own {
            return Ok((own.clone(), Some(own.id())));
        }
        let mut failure = None;
        for endpoint in self.bus.endpoints().iter().chain(&self.fallbacks) {
            match self.bus.connect(endpoint) {
                Ok(session) => {
                    let root = session.other_end().filter(|_| self.bus.endpoints().contains(endpoint));
                    return Ok((session, root));
                }
                Err(error) => _ = failure.get_or_insert(error),
            }
        }
        Err(failure.unwrap_or_else(|| BusError("there is no endpoint to connect to".into())))
    }

    fn connect(&mut self) -> Result<Link, BusError> {
        let (session, root) = self.open()?;
        self.trust.connected(root);
        let inbox = Arc::new(Inbox::default());
        let filled = Arc::clone(&inbox);
        let interest = Arc::clone(&self.interest);
        let sink: Sink = Arc::new(move |received: Received| {
            if !matches!(&received.0, Seen::Sample(sample) if !interest.wants(sample)) {
                filled.push(received);
            }
        });
        let other_end = session.other_end();
        let subscribers = self.interest.subscriptions().map(|(selector, via)| session.subscribe(&selector, via, &sink));
        let subscribers = subscribers.collect::<Result<_, _>>()?;
        // The answers to this come first, and prove those that follow.
        send_challenge(&mut self.trust, &session, self.bus.base(), &sink);
        let survey = Survey::start(&session, &sink, self.interest.survey())?;
        Ok(Link {
            session,
            other_end,
            inbox,
            sink,
            _subscribers: subscribers,
            survey: Some(survey),
            agenda: Agenda::new(Arc::clone(&self.interest)),
            checked_at: Instant::now(),
            confirmed_samples: 0,
        })
    }

    fn disconnect(&mut self) {
        if let Some(link) = self.link.take().filter(|_| self.own.is_none()) {
            link.session.close();
        }
    }

    fn see(&mut self) -> Seen {
        if let Some(link) = &mut self.link {
            return link.see(&mut self.trust, self.bus.base(), self.own.is_none()).unwrap_or_else(|reason| {
                self.disconnect();
                Seen::Lost(reason.into())
            });
        }
        if Instant::now() < self.retry_at {
            std::thread::sleep(TICK);
            return Seen::Tick;
        }
        let connected = self.connect();
        self.retry_at = Instant::now() + RETRY_INTERVAL;
        match (std::mem::replace(&mut self.is_lost, connected.is_err()), connected) {
            (_, Ok(link)) => {
                self.link = Some(link);
                Seen::Connected
            }
            (false, Err(error)) => Seen::Lost(error.0),
            (true, Err(_)) => Seen::Tick,
        }
    }
}

/// If one is due. One that cannot be sent is as one that is not answered.
fn send_challenge(trust: &mut Trust, session: &Session, base: &str, sink: &Sink) {
    if let Some(challenge) = trust.challenge(Instant::now()) {
        let _ = session.ask(&keys::under(base, &format!("v1/*/@rpc/sakia-$*/{ATTEST}/{challenge}")), Via::Reply, sink);
    }
}

impl Link {
    fn see(&mut self, trust: &mut Trust, base: &str, is_client: bool) -> Result<Seen, &'static str> {
        if is_client && self.checked_at.elapsed() >= TICK {
            self.check_connection()?;
        }
        send_challenge(trust, &self.session, base, &self.sink);
        let queued_bytes = self.inbox.queue.lock().bytes;
        self.agenda.pursue(&self.session, &self.sink, queued_bytes < QUEUED_BYTES_MAX / 4, queued_bytes == 0);
        self.survey.iter_mut().try_for_each(|survey| survey.pursue(&self.sink))?;
        // Read before the queue is, so that no reply can come after the end of the survey.
        let is_over = self.survey.as_ref().is_some_and(|survey| {
            survey.questions.is_empty() && (self.agenda.is_done() || survey.began.elapsed() > SURVEY_TIMEOUT)
        });
        let mut queue = self.inbox.queue.lock();
        if queue.dropped > 0 {
            return Ok(Seen::Dropped(std::mem::take(&mut queue.dropped)));
        }
        if queue.dropped_token {
            return Err("the bus is flooded");
        }
        if let Some(survey) = &mut self.survey {
            survey.unread = is_over.then(|| survey.unread.map_or(queue.samples.len(), |unread| unread - 1));
            if survey.unread == Some(0) {
                drop(queue);
                // Questions also end, with no time-out, when the lease of a paused other end does.
                if is_client && survey.began.elapsed() > SLOW_SURVEY {
                    std::thread::sleep(TOKEN_LOSS_DELAY);
                    self.check_connection()?;
                }
                self.survey = None;
                return Ok(Seen::Surveyed);
            }
        }
        if queue.samples.is_empty() {
            let is_asking = self.survey.is_some() || !self.agenda.is_done();
            self.inbox.filled.wait_for(&mut queue, if is_asking { TICK / 10 } else { TICK });
        }
        let Some((seen, seal)) = queue.samples.pop_front() else { return Ok(Seen::Tick) };
        queue.bytes -= weight(&seen);
        let waiting = queue.samples.len();
        drop(queue);
        match self.confirmed_samples.checked_sub(1) {
            Some(fewer) => self.confirmed_samples = fewer,
            None if is_client && matches!(seen, Seen::Sample(Sample { via: Via::Token, delete: true, .. })) => {
                std::thread::sleep(TOKEN_LOSS_DELAY);
                self.check_connection()?;
                self.confirmed_samples = waiting;
            }
            None => {}
        }
        let Seen::Sample(sample) = seen else { return Ok(seen) };
        self.agenda.follow_up(&sample, self.survey.is_some());
        Ok(trust.check(base, sample, seal, Instant::now()).map_or(Seen::Tick, Seen::Sample))
    }

    fn check_connection(&mut self) -> Result<(), &'static str> {
        self.checked_at = Instant::now();
        let is_connected = self.other_end.is_some() && self.session.other_end() == self.other_end;
        if is_connected { Ok(()) } else { Err("the connection to the bus was lost") }
    }
}

impl Iterator for Watch {
    type Item = Observation;

    fn next(&mut self) -> Option<Observation> {
        let seen = self.see();
        Some(Observation { t_us: self.began.elapsed().as_micros().try_into().unwrap_or(u64::MAX), seen })
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.disconnect();
    }
}
