//! Whether the subjects that some registry calls deprecated are really gone.

use std::collections::{BTreeMap, BTreeSet};

use super::{explored_fully, unknown_registry};
use crate::judge::{Fault, Findings, some_of};
use crate::keys::{self, Class, Parts};
use crate::model::Model;
use crate::observation::Via;
use crate::report::Verdict;
use crate::report::explored::{Explored, Retirement, Retirements};
use crate::served::{Deprecated, Subject};

const DEPRECATED_MAX: usize = 1024;

const SENT: Fault = Fault { id: "still-sent", remedy: "Upgrade those producers before a reader drops the subject." };
const DECLARED: Fault =
    Fault { id: "still-declared", remedy: "Upgrade those producers, or take the subject out of their registry." };

/// What one instance of a producer has deprecated counts for all of that name, since the old ones do not know of it.
pub fn retired(model: &Model) -> Explored<Retirements> {
    let table = &model.table;
    let mut deprecated = BTreeMap::new();
    let mut left_out = false;
    for (id, producer) in table.present(model.base()) {
        for it in producer.registry.given.iter().flat_map(|registry| &registry.deprecated) {
            let name = (id.program(), &it.class, &it.path);
            left_out |= deprecated.len() == DEPRECATED_MAX && !deprecated.contains_key(&name);
            if deprecated.len() < DEPRECATED_MAX {
                deprecated.insert(name, it);
            }
        }
    }
    let mut heard = BTreeMap::<_, Vec<_>>::new();
    for (parts, row) in table.conventional().filter(|(it, row)| it.base == model.base() && row.via != Via::Token) {
        heard.entry(parts.id().program().to_owned()).or_default().push((parts, row));
    }
    let mut checks: [Findings; 2] = Default::default();
    let mut subjects = Vec::new();
    let doubts = explored_fully(model, [(SENT, Findings::default())], ()).diagnosis.checks.remove(0).verdict;
    for ((program, ..), entry) in deprecated {
        let Deprecated { path, class, replaced_by } = entry;
        let subject = keys::under(class, path);
        let heard = || heard.get(program).into_iter().flatten().filter(|(parts, _)| parts.class != Class::Rpc);
        // A subject that is still current can fit a deprecated pattern too.
        let is_current =
            |parts: &Parts| path.contains('{') && table.subject(parts).is_some_and(|it| !it.path.contains('{'));
        let old = heard().filter(|(it, _)| entry.covers(it.class.chunk(), it.subject) && !is_current(it));
        let senders: BTreeSet<_> = old.map(|(parts, _)| parts.id()).collect();
        let is_active = match replaced_by {
            Some(_) => heard().any(|(it, row)| entry.is_replaced_by(it.class.chunk(), it.subject) && !row.is_deleted),
            None => heard().next().is_some(),
        };
        let sent = match (senders.is_empty(), is_active) {
            (false, _) => Findings::fault(format!("{subject} is sent by {}", some_of(senders.iter()))),
            (true, true) => Findings::default(),
            (true, false) => Findings::gap(format!("{subject} of {program} is quiet, but so is what replaces it")),
        };
        let instances = table.present(model.base()).filter(|(id, _)| id.program() == program);
        let is_this = |it: &Subject| entry.covers(&it.class, &it.path) && it.path.contains('{') == path.contains('{');
        let declared = instances.map(|(id, producer)| match producer.registry.last() {
            Err(lack) => Findings::gap(unknown_registry(id, lack)),
            Ok(it) if it.subject.iter().any(is_this) => Findings::fault(format!("{subject} is declared by {id}")),
            Ok(_) => Findings::default(),
        });
        let active = match replaced_by {
            None => Findings::not_asked("nothing replaces it"),
            Some(_) => Findings::either(is_active, String::new()),
        };
        let verdict = |findings: &Findings| match findings.clone().check(SENT).verdict {
            Verdict::No => doubts.clone(),
            verdict => verdict,
        };
        let found = [sent, declared.collect()];
        subjects.push(Retirement {
            producer: program.into(),
            subject,
            replaced_by: replaced_by.clone(),
            still_sent: verdict(&found[0]),
            still_declared: verdict(&found[1]),
            replacement_active: verdict(&active),
        });
        checks.iter_mut().zip(found).for_each(|(all, one)| all.absorb(one));
    }
    for check in &mut checks {
        // Any of these could have deprecated a subject.
        let unknown =
            table.present(model.base()).filter_map(|(id, it)| Some(unknown_registry(id, it.registry.last().err()?)));
        check.gaps.extend(unknown.chain((!model.hears_producers()).then(|| "no producer is heard".into())));
        check.gaps.extend(left_out.then(|| format!("more than {DEPRECATED_MAX} subjects are deprecated")));
        check.not_asked = subjects.is_empty().then(|| "no registry lists a deprecated subject".into());
    }
    explored_fully(model, [SENT, DECLARED].into_iter().zip(checks), Retirements { subjects })
}
