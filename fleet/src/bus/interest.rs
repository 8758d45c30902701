//! What a watch listens to and asks for. A tool asks for no more than it needs, since a large fleet's answers are long.

use super::{Sample, Via};
use crate::keys::{self, Class};
use crate::registry::{BUNDLE, HEALTH, HISTORY};
use crate::selector::Selector;
use crate::served::INTROSPECT;

#[derive(Debug, Clone)]
pub struct Interest {
    /// Tokens are heard and registries asked for under each. The first is the fleet's.
    bases: Vec<String>,
    subscribed: Vec<String>,
    /// Asked of everyone in the survey.
    asked: Vec<String>,
    /// The read-only procedures among these are called, on each producer whose registry lists them.
    pub(super) called: Selector,
    pub(super) needs_schemas: bool,
    /// What other applications publish is left out, so that it cannot crowd out the brokers.
    is_brokers_only: bool,
    /// Of what is published, only this and the brokers' health is kept.
    narrowed: Option<Selector>,
}

impl Interest {
    /// Whatever any producer publishes under some bases, and the state that it holds.
    pub fn in_all(bases: &[&str]) -> Interest {
        Interest {
            bases: bases.iter().map(|base| (*base).into()).collect(),
            subscribed: Selector::under(bases).0,
            asked: bases.iter().map(|base| keys::under(base, "v1/*/state/**")).collect(),
            called: Selector::default(),
            needs_schemas: false,
            is_brokers_only: false,
            narrowed: None,
        }
    }

    pub fn in_brokers(base: &str) -> Interest {
        let asked = vec![keys::under(base, "v1/*/state/sakia-$*/**")];
        Interest { asked, is_brokers_only: true, ..Interest::in_all(&[base]) }
    }

    /// What is published on some keys, with the schemas to read it by.
    pub fn in_keys(base: &str, selector: &Selector) -> Interest {
        Interest { narrowed: Some(selector.clone()), ..Interest::in_all(&[base]).with_schemas() }
    }

    /// As [`Interest::in_keys`], and the keys are asked for as well.
    pub fn in_answers(base: &str, selector: &Selector) -> Interest {
        let health = keys::under(base, &format!("v1/*/state/sakia-$*/{}", HEALTH.path));
        let asked = selector.of_data().chain([health]).collect();
        Interest { asked, called: selector.clone(), ..Interest::in_keys(base, selector) }
    }

    /// Tokens and health, under whatever base.
    pub fn in_bases() -> Interest {
        let health = vec!["**/v1/*/state/*/health".to_owned()];
        Interest { subscribed: health.clone(), asked: health, ..Interest::in_all(&["**"]) }
    }

    pub fn with_schemas(self) -> Interest {
        Interest { needs_schemas: true, ..self }
    }

    pub fn with_history(self) -> Interest {
        self.calling(HISTORY)
    }

    pub fn with_bundles(self) -> Interest {
        self.calling(BUNDLE)
    }

    pub fn with_routers(mut self) -> Interest {
        self.asked.extend(Selector::of_routers().0);
        self
    }

    fn calling(mut self, procedure: &str) -> Interest {
        let key = |base: &String| keys::under(base, &format!("v1/*/@rpc/sakia-$*/{procedure}"));
        self.called.0.extend(self.bases.first().map(key));
        self
    }

    /// The keys on which silence means something, as a recording's header lists them.
    pub fn selectors(&self) -> &[String] {
        &self.subscribed
    }

    fn under_each(&self, rest: String, via: Via) -> impl Iterator<Item = (String, Via)> {
        self.bases.iter().map(move |base| (keys::under(base, &rest), via))
    }

    pub(super) fn subscriptions(&self) -> impl Iterator<Item = (String, Via)> {
        let published = self.subscribed.iter().map(|selector| (selector.clone(), Via::Publication));
        published.chain(self.under_each("v1/**".into(), Via::Token))
    }

    pub(super) fn survey(&self) -> impl Iterator<Item = (String, Via)> {
        (self.under_each("v1/**".into(), Via::Token))
            .chain(self.asked.iter().map(|selector| (selector.clone(), Via::Reply)))
            .chain(self.registries())
    }

    /// The other end answers for tokens, also on a key that has none. Brokers show by their health that they still run.
    pub(super) fn closing(&self) -> impl Iterator<Item = (String, Via)> {
        self.under_each("v1/none".into(), Via::Token).chain(self.registries().filter(|_| !self.is_brokers_only))
    }

    fn registries(&self) -> impl Iterator<Item = (String, Via)> {
        self.under_each(format!("v1/*/@rpc/*/{INTROSPECT}"), Via::Reply)
    }

    pub(super) fn wants(&self, sample: &Sample) -> bool {
        let parts = keys::split(&sample.key);
        let is_brokers = parts.is_ok_and(|parts| parts.is_brokers());
        match (parts, &self.narrowed) {
            _ if sample.via == Via::Token => true,
            (Ok(parts), _) if parts.class == Class::Rpc || is_brokers && parts.subject == HEALTH.path => true,
            (_, Some(selector)) => selector.matches(&sample.key),
            (parts, None) => !self.is_brokers_only || is_brokers || parts.is_err(),
        }
    }
}
