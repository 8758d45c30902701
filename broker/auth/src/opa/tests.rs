//! These need no server: the answers are put in the cache. `tests/e2e/test_opa*.py` have a real one.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::{BoxFuture, join};
use sakia_state::{Now, State};
use tokio::task::yield_now;
use tokio::time::advance;

use super::*;

const LIFETIME: Duration = Duration::from_secs(30);

/// Keeps the tasks that it is given, and runs none.
#[derive(Default)]
struct Idle(Mutex<Vec<BoxFuture<'static, ()>>>);

#[async_trait]
impl Cluster for Idle {
    fn state(&self) -> Arc<State> {
        unreachable!("OPA needs no state")
    }
    async fn catch_up(&self) -> bool {
        true
    }
    async fn ensure_recent(&self) -> bool {
        true
    }
    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.0.lock().push(task);
    }
    fn report_opa_failure(&self, evidence: &str) {
        assert!(evidence.contains("has answered none since"), "{evidence}");
    }
    fn now(&self) -> Now {
        Now::default()
    }

    fn id(&self) -> u128 {
        0
    }
    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        work();
    }

    fn random_u128(&self) -> u128 {
        0
    }
}

struct Rig {
    opa: Arc<Opa>,
    cluster: Arc<Idle>,
    /// Keeps the port, and answers nothing.
    _silent: std::net::TcpListener,
}

fn header() -> RequestHeader {
    RequestHeader { client_id: "app".into(), api_key: 0, api_version: 9, header_version: 2, software: None }
}

fn context(host: &str) -> Context {
    Context::new("User:alice", host, &Listener::new("outside".into(), Auth::Sasl, None), header())
}

fn write(name: &str) -> Action<'_> {
    Action { operation: Operation::Write, resource_type: ResourceType::Topic, name: Some(name) }
}

impl Rig {
    fn allowing(topics: &[&str]) -> Rig {
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/v1/data/allow", silent.local_addr().unwrap());
        let cluster = Arc::<Idle>::default();
        let opa = Arc::new(Opa::new(OpaConfig::new(&url, None, LIFETIME).unwrap(), Arc::clone(&cluster) as _));
        let rig = Rig { opa, cluster, _silent: silent };
        topics.iter().for_each(|topic| rig.learn(topic));
        rig
    }

    fn learn(&self, topic: &str) {
        self.opa.cache.put(context("::1").key_of(write(topic)), Answer { allowed: true, asked: Instant::now() });
    }

    fn inquiry(&self) -> Inquiry {
        Inquiry::new(&self.opa, context("::1"))
    }

    /// `None` if the request has to wait.
    fn answer_at_once(&self, topic: &str) -> Option<bool> {
        let inquiry = self.inquiry();
        inquiry.run(&(), || async { inquiry.allows(write(topic)) }).now_or_never().map(Result::unwrap)
    }
}

#[tokio::test(start_paused = true)]
async fn an_aging_answer_is_renewed_once_with_no_wait_and_an_expired_one_is_not_used() {
    let rig = Rig::allowing(&["t"]);
    let step = Duration::from_millis(1);
    for (time, answer, renewals) in [
        (LIFETIME / 2 - step, Some(true), 0),
        (step, Some(true), 1),
        (LIFETIME / 2 - step, Some(true), 1),
        (step, None, 1),
    ] {
        advance(time).await;
        assert_eq!((rig.answer_at_once("t"), rig.cluster.0.lock().len()), (answer, renewals));
    }
}

#[tokio::test(start_paused = true)]
async fn all_of_a_long_list_is_renewed_and_again_after_a_failure() {
    let topics: Vec<String> = (0..3 * QUESTIONS_PER_QUERY).map(|number| number.to_string()).collect();
    let rig = Rig::allowing(&topics.iter().map(String::as_str).collect::<Vec<_>>());
    advance(LIFETIME / 2).await;
    rig.opa.is_silent.send_replace(true);
    let inquiry = rig.inquiry();
    assert!(inquiry.run(&(), || async { topics.iter().all(|topic| inquiry.allows(write(topic))) }).await.unwrap());
    let renewal = rig.cluster.0.lock().pop().unwrap();
    renewal.await;
    let renews = |topic: &String| rig.opa.cache.get(&context("::1").key_of(write(topic)), Instant::now()).unwrap().1;
    assert!(topics.iter().all(renews));
}

#[tokio::test(start_paused = true)]
async fn a_long_list_waits_for_room_with_none_of_its_questions() {
    let rig = Rig::allowing(&[]);
    let all = rig.opa.room_for(&context("::2"), QUESTIONS_MAX).await;
    let topics: Vec<String> = (0..=QUESTIONS_PER_QUERY).map(|number| number.to_string()).collect();
    let inquiry = rig.inquiry();
    let list = || async { topics.iter().filter(|topic| inquiry.allows(write(topic))).count() };
    let mut listed = Box::pin(inquiry.run(&(), list));
    assert!((&mut listed).now_or_never().is_none());
    topics.iter().for_each(|topic| rig.learn(topic));
    assert!((&mut listed).now_or_never().is_none());
    drop(all);
    assert_eq!(listed.await, Ok(topics.len()));
}

#[tokio::test(start_paused = true)]
async fn nothing_acts_until_the_whole_list_has_its_answers() {
    let rig = Rig::allowing(&["known"]);
    let inquiry = rig.inquiry();
    let acted = Mutex::new(Vec::new());
    let item = async |topic: &'static str| {
        if inquiry.allows(write(topic)) && inquiry.wait_to_act().await {
            acted.lock().push(topic);
        }
        rig.learn(topic);
    };
    inquiry.run(&(), || join(item("known"), item("new"))).await.unwrap();
    assert_eq!(*acted.lock(), ["known", "new"]);
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_has_acted_is_not_run_again_and_its_result_is_not_used() {
    let rig = Rig::allowing(&[]);
    let inquiry = rig.inquiry();
    let runs = AtomicUsize::new(0);
    let handler = || async {
        runs.fetch_add(1, SeqCst);
        assert!(inquiry.begin_acting());
        yield_now().await;
        let allowed = inquiry.allows(write("late"));
        assert!(!inquiry.begin_acting());
        rig.learn("late");
        allowed
    };
    assert!(inquiry.run(&(), handler).await.is_err());
    assert_eq!(runs.load(SeqCst), 1);
}

#[tokio::test(start_paused = true)]
async fn a_run_in_doubt_is_not_allowed_by_a_second_way() {
    let rig = Rig::allowing(&["second"]);
    let inquiry = rig.inquiry();
    let effects = AtomicUsize::new(0);
    let handler = || async {
        if inquiry.allows(write("first")) || inquiry.allows(write("second")) {
            effects.fetch_add(1, SeqCst);
        }
        rig.learn("first");
    };
    inquiry.run(&(), handler).await.unwrap();
    assert_eq!(effects.load(SeqCst), 1);
}

#[test]
fn the_cache_is_bounded_and_keeps_what_is_in_use() {
    let cache = Cache::new(LIFETIME);
    let now = Instant::now();
    let key = |number: usize| std::array::from_fn(|index| (number >> (index % 8 * 8)) as u8);
    for number in 0..=2 * QUESTIONS_MAX {
        cache.put(key(number), Answer { allowed: true, asked: now });
        if number == QUESTIONS_MAX {
            assert!(cache.get(&key(0), now).is_some());
        }
    }
    assert_eq!([0, 1, 2].map(|number| cache.get(&key(number), now).is_some()), [true, false, true]);
}

#[test]
fn addresses_listeners_and_operations_are_spelled_as_by_kafka() {
    let json = context("2001:db8::1").to_json();
    assert_eq!(json["clientAddress"], "/2001:db8:0:0:0:0:0:1");
    assert_eq!(json["listenerName"], "OUTSIDE");
    let action = Action { operation: Operation::CreateTokens, resource_type: ResourceType::User, name: Some("bob") };
    let json = Question::new(Key::default(), action).to_json();
    assert_eq!(json["operation"], "CREATE_TOKENS");
    assert_eq!(json["resourcePattern"]["resourceType"], "USER");
}
