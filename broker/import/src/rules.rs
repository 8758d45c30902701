//! Carrying ACLs and quotas over, and naming the users, who cannot be.

use std::collections::BTreeSet;

use sakia_client::{Error, check};
use sakia_protocol::ResponseError;
use sakia_protocol::messages::describe_client_quotas_response::EntryData;
use sakia_protocol::messages::{DescribeClientQuotasRequest, DescribeUserScramCredentialsRequest};
use sakia_state::proto::carried_rule::Kind;
use sakia_state::proto::{
    Acl, AlterQuota, CarriedRule, CarriedRules, PatternType, Permission, QuotaEntity, QuotaName, ResourceType, command,
    import_command,
};
use sakia_state::{State, Traffic};

use crate::importer::Importer;
use crate::source::in_time;
use crate::survey::{check_cluster, listed};

/// The pattern that `--all` stands for.
pub(crate) const ALL: &str = ".*";

/// An answer that will not change by waiting becomes a note.
fn unless_withheld<T>(answer: Result<T, Error>, what: &str, notes: &mut Vec<String>) -> Result<Option<T>, Error> {
    let reason = match answer {
        Err(Error::Answered(ResponseError::SecurityDisabled, _)) => "the source has no authorizer",
        Err(Error::Answered(ResponseError::UnsupportedVersion, _)) => "the source does not serve them",
        Err(Error::Answered(ResponseError::ClusterAuthorizationFailed, _)) => {
            "the user of --import-config lacks Describe or DescribeConfigs on the cluster"
        }
        answer => return answer.map(Some),
    };
    notes.push(format!("the source's {what} cannot be read: {reason}"));
    Ok(None)
}

/// One rule for each rate, or `None` if Sakia has no such quota.
fn quota_rules(entry: &EntryData) -> Option<Vec<AlterQuota>> {
    let mut parts = [None, None, None];
    for part in &entry.entity {
        let index = QuotaEntity::KINDS.iter().position(|kind| *kind == part.entity_type.as_str())?;
        parts[index] = Some(QuotaName { name: part.entity_name.as_deref().map(Into::into) });
    }
    let [user, client_id, address] = parts;
    let none = AlterQuota { entity: Some(QuotaEntity { user, client_id, address }), ..AlterQuota::default() };
    let rules = entry.values.iter().map(|value| {
        let traffic = Traffic::ALL.into_iter().find(|traffic| traffic.key() == value.key.as_str())?;
        let mut rule = none.clone();
        rule.set(traffic, value.value);
        (value.value.is_finite() && value.value > 0.0).then_some(rule)
    });
    rules.collect()
}

impl Importer {
    /// Brings over what has changed at the source, and gives notes. `coming` names topics that are about to be imported.
    pub(crate) async fn carry_rules(&self, coming: &[&str]) -> Result<Vec<String>, Error> {
        let state = self.node.state();
        let plan = state.import_plan();
        check_cluster(&self.source.metadata(Some(Vec::new())).await?, &plan.source)?;
        let mut notes = Vec::new();
        let acls = if plan.without_acls() { None } else { self.acls(&mut notes).await? };
        let quotas = if plan.without_quotas() { None } else { self.quotas(&state, &mut notes).await? };
        let was_read = |rule: &CarriedRule| {
            if matches!(rule.kind, Some(Kind::Acl(_))) { acls.is_some() } else { quotas.is_some() }
        };
        let all =
            acls.iter().flatten().cloned().map(Kind::Acl).chain(quotas.iter().flatten().cloned().map(Kind::Quota));

        let state = self.node.state();
        let imported = state.imports().filter(|(topic, _)| state.is_imported(topic.id));
        let names: BTreeSet<&str> = imported.map(|(topic, _)| &*topic.name).chain(coming.iter().copied()).collect();
        // Whoever closes a topic at the source after it has moved does not mean to close it here.
        let has_moved = |rule: &CarriedRule| match &rule.kind {
            Some(Kind::Acl(acl))
                if (acl.resource_type(), acl.pattern_type()) == (ResourceType::Topic, PatternType::Literal) =>
            {
                state
                    .topic_named(&acl.resource_name)
                    .is_some_and(|it| state.import(it.id).is_some() && !state.is_imported(it.id))
            }
            _ => false,
        };
        let is_wanted = |rule: &CarriedRule| match &rule.kind {
            Some(Kind::Acl(acl))
                if (acl.resource_type(), acl.permission()) == (ResourceType::Topic, Permission::Allow)
                    && !plan.patterns.iter().any(|it| it == ALL) =>
            {
                // If it covers any name, it covers the first that is not below its own, or else it is the wildcard.
                names.range(acl.resource_name.as_str()..).take(1).chain(names.first()).any(|name| acl.covers(name))
            }
            _ => true,
        };
        let mut rules = state.rules_changed(all.map(|kind| CarriedRule { kind: Some(kind) }));
        rules.added.retain(|rule| is_wanted(rule) && !has_moved(rule));
        rules.removed.retain(|rule| was_read(rule) && !has_moved(rule));
        if rules != CarriedRules::default() {
            self.execute(import_command::Kind::CarryRules(rules), &self.actor()).await?;
        }
        Ok(notes)
    }

    async fn acls(&self, notes: &mut Vec<String>) -> Result<Option<Vec<Acl>>, Error> {
        let reply = self.source.acls(ResourceType::Any).await;
        let Some(reply) = unless_withheld(reply, "ACLs", notes)? else { return Ok(None) };
        let acls = reply.resources.iter().flat_map(|resource| {
            resource.acls.iter().map(|acl| Acl {
                principal: acl.principal.to_string(),
                resource_type: resource.resource_type.into(),
                resource_name: resource.resource_name.to_string(),
                pattern_type: resource.pattern_type.into(),
                host: acl.host.to_string(),
                operation: acl.operation.into(),
                permission: acl.permission_type.into(),
            })
        });
        let (acls, unfit): (Vec<Acl>, Vec<Acl>) = acls.partition(|acl| acl.check().is_ok());
        let unfit = unfit
            .iter()
            .map(|it| format!("{:?} {:?} from {:?} on {:?}", it.permission(), it.principal, it.host, it.resource_name));
        notes
            .extend(listed(unfit).map(|unfit| format!("these ACLs could never match here, and are left out: {unfit}")));
        if let Some(cause) = self.acls_unread.filter(|_| !acls.is_empty()) {
            notes.push(format!("this broker {cause}, so the source's ACLs keep nobody from reading the copy"));
        }
        Ok(Some(acls))
    }

    async fn quotas(&self, state: &State, notes: &mut Vec<String>) -> Result<Option<Vec<AlterQuota>>, Error> {
        let reply = self.source.call_any(&DescribeClientQuotasRequest::default()).await;
        let reply = reply.and_then(|it| check(it.error_code, Some("the source does not list its quotas")).map(|()| it));
        let Some(reply) = unless_withheld(reply, "quotas", notes)? else { return Ok(None) };
        let is_taken = |rule: &AlterQuota| {
            let rehearsed = self.node.rehearse(state, &command::Kind::AlterQuota(rule.clone()).by(self.actor()));
            rehearsed.is_ok_and(|(outcome, _)| outcome.into_result().is_ok())
        };
        let (mut quotas, mut unfit) = (Vec::new(), Vec::new());
        for entry in reply.entries.iter().flatten() {
            match quota_rules(entry).filter(|rules| rules.iter().all(is_taken)) {
                Some(rules) => quotas.extend(rules),
                None => unfit.extend(
                    entry
                        .entity
                        .iter()
                        .map(|it| format!("{} {:?}", it.entity_type, it.entity_name.as_deref().unwrap_or("<default>"))),
                ),
            }
        }
        notes.extend(listed(unfit).map(|unfit| format!("the quotas of these cannot be set here: {unfit}")));
        Ok(Some(quotas))
    }

    /// A note on the source's users who have no password here.
    pub(crate) async fn missing_users(&self) -> Option<String> {
        let users = async {
            // Kafka never answers a user who may not ask.
            self.source.check_describes_cluster().await?;
            let reply = self.source.call_any(&DescribeUserScramCredentialsRequest::default().with_users(None)).await?;
            check(reply.error_code, None).map(|()| reply.results)
        };
        let users = match in_time(users).await {
            Ok(users) => users,
            Err(error) => return Some(format!("the source's users cannot be read: {error}")),
        };
        let state = self.node.state();
        let missing = users.iter().filter(|it| state.verifiers(&it.user).is_empty());
        let missing: Vec<_> = missing.map(|it| format!("{:?}", it.user.as_str())).collect();
        (!missing.is_empty())
            .then(|| format!("these users need a password here, by `sakia user set NAME`: {}", missing.join(", ")))
    }
}
