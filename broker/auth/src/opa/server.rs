//! OPA's HTTP API: its Data API for one question, and its Query API for many.

use std::time::Duration;

use reqwest::{StatusCode, Url, header};
use sakia_kernels::opa::{PolicyResult, ReplyDecision, ReplyFacts, opa_error_decision};
use sakia_tls::Trust;
use serde_json::{Value, json};

use super::input::Question;
use crate::outbound;

/// As in the plugin.
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
const REPLY_BYTES_MAX: usize = 1 << 20;
const DATA_API: &str = "/v1/data/";

#[derive(Debug, Clone)]
pub struct OpaConfig {
    client: reqwest::Client,
    rule_url: Url,
    query_url: Url,
    /// Evaluates the rule for each of `input.actions`, with the input that it would get by itself.
    query: String,
    pub(super) lifetime: Duration,
}

/// Why there is no answer. It names no user and no resource, as it goes out with the broker's health.
pub(super) struct Fault {
    pub reason: String,
    /// The server is there, and does not offer this API.
    pub is_withheld: bool,
    pub is_timeout: bool,
}

impl From<reqwest::Error> for Fault {
    fn from(error: reqwest::Error) -> Fault {
        let remedy = sakia_tls::remedy(&error, "--opa-ca").map(|remedy| format!("; {remedy}")).unwrap_or_default();
        let is_timeout = error.is_timeout();
        Fault { is_timeout, ..Fault::new(format!("{:#}{remedy}", anyhow::Error::from(error.without_url()))) }
    }
}

impl Fault {
    pub fn new(reason: impl Into<String>) -> Fault {
        Fault { reason: reason.into(), is_withheld: false, is_timeout: false }
    }
}

impl OpaConfig {
    /// `trusted` takes the place of the system's authorities. An answer is used for `lifetime`.
    pub fn new(url: &str, trusted: Option<Trust>, lifetime: Duration) -> Result<OpaConfig, String> {
        let example = "write it as http://127.0.0.1:8181/v1/data/kafka/authz/allow";
        let rule_url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let rule_url = rule_url.ok_or_else(|| format!("it is not an http:// or https:// URL; {example}"))?;
        if !rule_url.username().is_empty() || rule_url.password().is_some() {
            return Err("it takes no login, since a flag shows in the list of processes".into());
        }
        let path = rule_url.path().trim_end_matches('/').split_once(DATA_API).filter(|(_, rule)| !rule.contains('%'));
        let (prefix, rule) = path.ok_or_else(|| format!("it names no rule; {example}"))?;
        let mut query_url = rule_url.clone();
        query_url.set_path(&format!("{prefix}/v1/query"));
        let rule: String = rule.split('/').map(|segment| format!("[{}]", Value::from(segment))).collect();
        // The syntax is that of every release of OPA.
        let query = format!(
            r#"answers := {{index: answer | action := input.actions[index];
               question := {{"action": action, "requestContext": input.requestContext}};
               answer := data{rule} with input as question}}"#
        );

        if trusted.is_some() && rule_url.scheme() != "https" {
            return Err("--opa-ca is given, so it must be https://".into());
        }
        let client = outbound::trusting(&rule_url, trusted, "--opa-ca", CALL_TIMEOUT)?;
        Ok(OpaConfig { client, rule_url, query_url, query, lifetime })
    }

    /// Whoever is on the network between the two could change an answer.
    pub fn is_exposed(&self) -> bool {
        self.rule_url.scheme() == "http" && !outbound::is_local(&self.rule_url)
    }

    pub(super) async fn ask_one(&self, context: &Value, question: &Question) -> Result<bool, Fault> {
        let body = json!({ "input": { "action": question.to_json(), "requestContext": context } });
        let (status, reply) = self.post(&self.rule_url, body, 1).await?;
        decide(status, reply.as_ref().map(|reply| reply.get("result")))
    }

    pub(super) async fn ask_together(&self, context: &Value, questions: &[Question]) -> Result<Vec<bool>, Fault> {
        let actions: Vec<_> = questions.iter().map(Question::to_json).collect();
        let body = json!({ "query": self.query, "input": { "actions": actions, "requestContext": context } });
        let (status, reply) = self.post(&self.query_url, body, questions.len()).await?;
        if matches!(status.as_u16(), 401 | 403 | 404 | 405) {
            let reason = format!("a long list needs POST /v1/query, which answers {status}");
            return Err(Fault { is_withheld: true, ..Fault::new(reason) });
        }
        let answers = reply.as_ref().and_then(|reply| reply.pointer("/result/0/answers")?.as_object());
        (0..questions.len()).map(|index| decide(status, answers.map(|it| it.get(&index.to_string())))).collect()
    }

    /// The reply is `None` unless it is a JSON object.
    async fn post(&self, url: &Url, body: Value, questions: usize) -> Result<(StatusCode, Option<Value>), Fault> {
        metrics::counter!("sakia_opa_calls_total").increment(1);
        metrics::counter!("sakia_opa_questions_total").increment(questions as u64);
        let request = self.client.post(url.clone()).header(header::CONTENT_TYPE, "application/json");
        let response = request.body(body.to_string()).send().await?;
        let status = response.status();
        let reply = outbound::body(response, REPLY_BYTES_MAX).await?;
        Ok((status, reply.and_then(|bytes| serde_json::from_slice(&bytes).ok()).filter(Value::is_object)))
    }
}

/// `result` is `None` for a reply that is not OPA's, and `Some(None)` for one with no value.
fn decide(status: StatusCode, result: Option<Option<&Value>>) -> Result<bool, Fault> {
    let result = match result {
        Some(Some(Value::Bool(true))) => PolicyResult::True,
        Some(Some(Value::Bool(false))) => PolicyResult::False,
        Some(None) => PolicyResult::Undefined,
        _ => PolicyResult::Other,
    };
    match opa_error_decision(ReplyFacts { status: status.as_u16(), result }) {
        ReplyDecision::Allow => Ok(true),
        ReplyDecision::Deny => Ok(false),
        ReplyDecision::Error if status != StatusCode::OK => Err(Fault::new(format!("it answers {status}"))),
        ReplyDecision::Error if result == PolicyResult::Undefined => {
            Err(Fault::new("the rule is undefined; load the policy, and give the rule a default of false"))
        }
        ReplyDecision::Error => Err(Fault::new("its answer is not a boolean")),
    }
}
