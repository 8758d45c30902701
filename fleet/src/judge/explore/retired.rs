//! Whether the subjects that some registry calls deprecated are really gone.

use std::collections::{BTreeMap, BTreeSet};

use super::explored;
use crate::judge::{Fault, Findings, some_of};
use crate::keys::{Class, Parts};
use crate::model::Model;
use crate::observation::Via;
use crate::report::Verdict;
use crate::report::explored::{Explored, Retirement, Retirements};
use crate::served::{Deprecated, fits};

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
    for ((program, ..), Deprecated { path, class, replaced_by }) in deprecated {
        let subject = format!("{class}/{path}");
        let heard = || heard.get(program).into_iter().flatten().filter(|(parts, _)| parts.class != Class::Rpc);
        // A subject that is still current can fit a deprecated pattern too.
        let is_current =
            |parts: &Parts| table.subject(parts).is_some_and(|it| it.path != *path && !it.path.contains('{'));
        let old = heard().filter(|(it, _)| it.class.chunk() == class && fits(path, it.subject) && !is_current(it));
        let senders: BTreeSet<_> = old.map(|(parts, _)| parts.id()).collect();
        let is_active = match replaced_by {
            Some(new) => heard().any(|(parts, row)| fits(new, parts.subject) && !row.is_deleted),
            None => heard().next().is_some(),
        };
        let sent = match (senders.is_empty(), is_active) {
            (false, _) => Findings::fault(format!("{subject} is sent by {}", some_of(senders.iter()))),
            (true, true) => Findings::default(),
            (true, false) => Findings::gap(format!("{subject} of {program} is quiet, but so is what replaces it")),
        };
        let instances = table.present(model.base()).filter(|(id, _)| id.program() == program);
        let declared = instances.map(|(id, producer)| match &producer.registry.given {
            None => Findings::gap(format!("the registry of {id} was not heard")),
            Some(it) if it.subject.iter().any(|it| (&it.class, &it.path) == (class, path)) => {
                Findings::fault(format!("{subject} is declared by {id}"))
            }
            Some(_) => Findings::default(),
        });
        let active = match replaced_by {
            None => Findings::not_asked("nothing replaces it"),
            Some(_) => Findings::either(is_active, String::new()),
        };
        let verdict = |findings: &Findings| -> Verdict {
            explored(model, [(SENT, findings.clone())], ()).diagnosis.checks.remove(0).verdict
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
        if table.present(model.base()).all(|(_, producer)| producer.registry.given.is_none()) {
            check.gaps.push("no registry was heard".into());
        }
        check.gaps.extend(left_out.then(|| format!("more than {DEPRECATED_MAX} subjects are deprecated")));
        check.not_asked = subjects.is_empty().then(|| "no registry lists a deprecated subject".into());
    }
    explored(model, [SENT, DECLARED].into_iter().zip(checks), Retirements { subjects })
}
