//! Beginning, following, stopping and promoting imports.

use crate::draft::{DONE, Decide, Decision, Halt};
use crate::proto::import_fact::Kind;
use crate::proto::topic_import::Phase;
use crate::proto::{
    AclList, AlterQuota, BeginImport, CarriedRule, CarriedRules, Code, FollowTopic, GrowTopic, ImportCommand,
    ImportFact, ImportPlan, PromoteTopics, Refusal, TopicConfigured, TopicImport, carried_rule, command, fact,
    import_command,
};
use crate::settings::Scope;
use crate::topics::unknown_topic;
use crate::{Draft, State, TopicId, TopicSettings};

/// A source must not use up the cluster's leader epochs.
pub const IMPORTED_EPOCH_MAX: i32 = 1 << 30;
const PATTERNS_MAX: usize = 100;
const PATTERN_BYTES_MAX: usize = 1024;
const REASON_BYTES_MAX: usize = 500;

fn refused(reason: impl Into<String>) -> Halt {
    Refusal::new(Code::PolicyViolation, reason).into()
}

impl From<import_command::Kind> for command::Kind {
    fn from(kind: import_command::Kind) -> Self {
        Self::Import(ImportCommand { kind: Some(kind) })
    }
}

impl State {
    fn imported(&self, topic: u64) -> Result<TopicImport, Refusal> {
        self.import(TopicId(topic)).cloned().ok_or_else(unknown_topic)
    }
}

impl Draft {
    pub(super) fn record_import(&mut self, kind: Kind) -> Result<(), Halt> {
        self.record(fact::Kind::Imported(ImportFact { kind: Some(kind) }))
    }

    /// A client that moves over ignores every leader whose epoch is below the last that it saw (R11).
    pub(super) fn follow_epoch(&mut self, epoch: i32) -> Result<(), Halt> {
        match epoch {
            _ if epoch <= self.state.leader_epoch().0 => Ok(()),
            ..=IMPORTED_EPOCH_MAX => self.record_import(Kind::LeaderEpoch(epoch)),
            _ => Err(refused(format!("the source's leader epoch is above {IMPORTED_EPOCH_MAX}"))),
        }
    }

    fn set_plan(&mut self, plan: ImportPlan) -> Decision {
        if plan != *self.state.import_plan() {
            self.record_import(Kind::Plan(plan))?;
        }
        DONE
    }

    fn extend_plan(&mut self, more: &ImportPlan) -> Decision {
        let present = self.state.import_plan().clone();
        if present.source != more.source {
            if self.state.is_importing() {
                let source = present.source;
                return Err(refused(format!(
                    "an import from the cluster {source} is running; promote or stop it first"
                )));
            }
            // Or they would count as removed at the source, which is now another.
            let CarriedRules { removed, .. } = self.state.rules_changed([]);
            if !removed.is_empty() {
                self.record_import(Kind::Rules(CarriedRules { removed, added: Vec::new() }))?;
            }
        }
        let mut patterns = [present.patterns, more.patterns.clone()].concat();
        patterns.sort();
        patterns.dedup();
        if patterns.len() > PATTERNS_MAX || patterns.iter().any(|pattern| pattern.len() > PATTERN_BYTES_MAX) {
            return Err(refused(format!("an import has at most {PATTERNS_MAX} patterns of {PATTERN_BYTES_MAX} bytes")));
        }
        self.set_plan(ImportPlan {
            source: more.source.clone(),
            patterns,
            bytes_per_second: more.bytes_per_second.or(present.bytes_per_second),
            without_acls: more.without_acls.or(present.without_acls),
            without_quotas: more.without_quotas.or(present.without_quotas),
            skip_expired: more.skip_expired.or(present.skip_expired),
        })
    }

    fn begin_import(&mut self, BeginImport { create, source, source_uuid }: &BeginImport) -> Decision {
        let created = create.as_ref().ok_or_else(Refusal::unsupported)?.decide(self)?;
        self.record_import(Kind::Topic(TopicImport {
            topic: self.state.topics.last_id,
            source: source.clone(),
            source_uuid: source_uuid.clone(),
            ..TopicImport::default()
        }))?;
        Ok(created)
    }

    fn follow_topic(&mut self, follow: &FollowTopic) -> Decision {
        let state = &self.state;
        let Some(topic) = state.topic(TopicId(follow.topic)).filter(|it| state.is_following(it.id)) else {
            return DONE;
        };
        let has_grown = follow.partitions > topic.partitions;
        if follow.settings != topic.overrides {
            Scope::Topic.check(&follow.settings)?;
            TopicSettings::check(&follow.settings, state.cluster_overrides())?;
            let configured = TopicConfigured { topic: follow.topic, settings: follow.settings.clone() };
            self.record(fact::Kind::TopicConfigured(configured))?;
        }
        if has_grown {
            self.grow_topic(GrowTopic { topic: follow.topic, partitions: follow.partitions })?;
        }
        self.follow_epoch(follow.leader_epoch)?;
        DONE
    }

    fn change_phase(&mut self, wanted: &TopicImport) -> Decision {
        let present = self.state.imported(wanted.topic)?;
        let name = self.state.topic_name(wanted.topic);
        match (present.phase(), wanted.phase()) {
            (Phase::Promoted, _) | (_, Phase::Promoted) => return Err(refused(format!("{name} has been promoted"))),
            (_, Phase::Following) if present.diverged => {
                let remedy = "delete the topic and import it again, or promote it with --force";
                return Err(refused(format!("the source's log of {name} was truncated; {remedy}")));
            }
            (Phase::Stopped | Phase::Abandoned, Phase::Stopped) if !wanted.diverged => return DONE,
            _ => {}
        }
        let reason = if present.diverged { &present.reason } else { &wanted.reason };
        let import = TopicImport {
            phase: wanted.phase,
            reason: reason[..reason.floor_char_boundary(REASON_BYTES_MAX)].into(),
            diverged: present.diverged || wanted.diverged,
            draining: present.draining || wanted.draining,
            ..present.clone()
        };
        if import != present {
            self.record_import(Kind::Topic(import))?;
        }
        DONE
    }

    fn carry_rules(&mut self, rules: &CarriedRules) -> Decision {
        let acls = |rules: &[CarriedRule]| {
            let acl = |rule: &CarriedRule| {
                if let Some(carried_rule::Kind::Acl(acl)) = &rule.kind { Some(acl.clone()) } else { None }
            };
            AclList { acls: rules.iter().filter_map(acl).collect() }
        };
        let quota = |rule: &CarriedRule| {
            if let Some(carried_rule::Kind::Quota(it)) = &rule.kind { Some(it.clone()) } else { None }
        };
        self.delete_acls(&acls(&rules.removed))?;
        self.create_acls(&acls(&rules.added))?;
        for gone in rules.removed.iter().filter_map(quota) {
            let removal = AlterQuota {
                produce_rate: gone.produce_rate.and(Some(0)),
                fetch_rate: gone.fetch_rate.and(Some(0)),
                request_percentage: gone.request_percentage.and(Some(0.0)),
                controller_mutation_rate: gone.controller_mutation_rate.and(Some(0.0)),
                connection_creation_rate: gone.connection_creation_rate.and(Some(0)),
                ..gone
            };
            removal.decide(self)?;
        }
        rules.added.iter().filter_map(quota).try_for_each(|alter| alter.decide(self).map(drop))?;
        self.record_import(Kind::Rules(rules.clone()))?;
        DONE
    }

    fn promote(&mut self, promote: &PromoteTopics) -> Decision {
        if !promote.topics.iter().any(|id| self.state.is_imported(TopicId(*id))) {
            return DONE;
        }
        self.follow_epoch(promote.leader_epoch.min(IMPORTED_EPOCH_MAX))?;
        for group in &promote.groups {
            match self.carry_offsets(group) {
                Err(Halt::Refused(_)) if promote.force => {}
                Err(Halt::Refused(refusal)) => {
                    Err(refused(format!("group {:?}: {}", group.group_id, refusal.message)))?
                }
                carried => drop(carried?),
            }
        }
        for &id in &promote.topics {
            let mut import = self.state.imported(id)?;
            let topic = self.state.topic(TopicId(id)).ok_or_else(unknown_topic)?;
            match import.phase() {
                Phase::Promoted => continue,
                Phase::Stopped | Phase::Abandoned if !promote.force => {
                    return Err(refused(format!("{} is {}", topic.name, import.phase().name())));
                }
                _ => import.set_phase(Phase::Promoted),
            }
            let logs = (0..topic.partitions).filter_map(|index| self.state.log(topic.partition(index)?));
            let logs: Vec<_> = logs.collect();
            if !promote.force && logs.iter().any(|log| log.last_stable_offset() < log.end()) {
                return Err(refused(format!("a transaction is open in {}, which only --force aborts", topic.name)));
            }
            import.promoted_at = logs.iter().map(|log| log.end().0).collect();
            if !import.diverged {
                import.reason.clear();
            }
            self.abort_imported(TopicId(id))?;
            self.record_import(Kind::Topic(import))?;
        }
        // Within one epoch a partition has one leader, and the source has had another in this one.
        self.record_import(Kind::LeaderEpoch(self.state.leader_epoch().0.saturating_add(1)))?;
        DONE
    }
}

impl Decide for ImportCommand {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool = |command| {
        !matches!(command.kind, Some(import_command::Kind::Append(_) | import_command::Kind::CarryOffsets(_)))
    };

    fn decide(&self, draft: &mut Draft) -> Decision {
        use import_command::Kind;
        match self.kind.as_ref().ok_or_else(Refusal::unsupported)? {
            Kind::ExtendPlan(more) => draft.extend_plan(more),
            Kind::DropPatterns(dropped) => {
                let mut plan = draft.state.import_plan().clone();
                plan.patterns.retain(|pattern| !dropped.patterns.contains(pattern));
                draft.set_plan(plan)
            }
            Kind::Begin(begin) => draft.begin_import(begin),
            Kind::Follow(follow) => draft.follow_topic(follow),
            Kind::ChangePhase(wanted) => draft.change_phase(wanted),
            Kind::Append(sections) => draft.import_sections(sections),
            Kind::CarryOffsets(group) => draft.carry_offsets(group),
            Kind::CarryRules(rules) => draft.carry_rules(rules),
            Kind::Promote(promote) => draft.promote(promote),
        }
    }
}
