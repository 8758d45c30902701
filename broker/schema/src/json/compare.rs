//! Compares two graphs: through combined schemas and recursion, in a bounded number of steps.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::graph::{Edge, Graph, Id, Keyword, Node};
use super::needs::{Need, Rules};
use super::value::{EVERY_TYPE, Types, type_names};
use crate::limits::BREAKS_MAX;

const STEPS_MAX: usize = 3_000_000;
/// A pair and a reason are both kept in memory.
const STEPS_FOR_A_PAIR: usize = 8;
const STEPS_FOR_A_REASON: usize = 4;
const DEPTH_MAX: usize = 200;

/// The question whether a reader's subschema allows all values of `types` that a writer's does.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Pair {
    reader: Id,
    /// `anyOf` or `oneOf` of the reader, or with None its keywords that combine nothing.
    part: Option<Keyword>,
    writer: Id,
    types: Types,
    /// Under `not` the two graphs change places.
    is_flipped: bool,
}

/// Part of a path and what lies below it, or at the end the reason. Pairs share these.
struct Reason(String, Option<Rc<Reason>>);
type Reasons = Vec<Rc<Reason>>;

enum Answer {
    /// A pair that is met again inside itself is taken to hold.
    Open {
        is_assumed: bool,
    },
    Known(Reasons),
}

struct Comparison<'a> {
    graphs: [&'a Graph; 2],
    answers: HashMap<Pair, Answer>,
    /// The pairs that were found to hold, in order. They are forgotten if an assumption proves wrong.
    held: Vec<Pair>,
    /// The option after the last one that matched. Unions mostly keep their order, so it is tried first.
    next_options: HashMap<Id, usize>,
    steps: usize,
    depth: usize,
}

pub(super) fn breaks(reader: &Graph, writer: &Graph) -> Vec<String> {
    let mut comparison = Comparison {
        graphs: [reader, writer],
        answers: HashMap::new(),
        held: Vec::new(),
        next_options: HashMap::new(),
        steps: 0,
        depth: 0,
    };
    let pair = Pair { reader: reader.root, part: None, writer: writer.root, types: EVERY_TYPE, is_flipped: false };
    let reasons = match comparison.is_same(pair) {
        Ok(true) => Ok(Vec::new()),
        _ => comparison.reads(pair),
    };
    let mut seen = HashSet::new();
    reasons.map_or_else(
        |limit| vec![limit],
        |it| it.iter().map(|it| sentence(it)).filter(|it| seen.insert(it.clone())).collect(),
    )
}

fn sentence(mut reason: &Reason) -> String {
    let mut path = String::new();
    while let Reason(at, Some(below)) = reason {
        path += at;
        reason = below;
    }
    format!("{}: {}", if path.is_empty() { "the record" } else { &path }, reason.0)
}

fn because(why: impl Into<String>) -> Reasons {
    vec![Rc::new(Reason(why.into(), None))]
}

/// Every error is a limit that was reached.
impl<'a> Comparison<'a> {
    /// Of all parts of the reader's subschema.
    fn reads(&mut self, pair: Pair) -> Result<Reasons, String> {
        let (reader, _) = self.nodes(pair);
        self.descend()?;
        let mut reasons = self.answer(Pair { part: None, ..pair })?;
        for edge in reader.all(Keyword::AllOf) {
            reasons.extend(self.reads(Pair { reader: edge.to, ..pair })?);
            reasons.truncate(BREAKS_MAX);
        }
        for union in [Keyword::AnyOf, Keyword::OneOf] {
            if reader.one(union).is_some() {
                reasons.extend(self.answer(Pair { part: Some(union), ..pair })?);
            }
        }
        reasons.truncate(BREAKS_MAX);
        self.depth -= 1;
        Ok(reasons)
    }

    fn answer(&mut self, pair: Pair) -> Result<Reasons, String> {
        let (reader, writer) = self.nodes(pair);
        let pair = Pair { types: pair.types & writer.possible, ..pair };
        if pair.types == 0 || reader.is_any() {
            return Ok(Vec::new());
        }
        match self.answers.get_mut(&pair) {
            Some(Answer::Known(reasons)) => return Ok(reasons.clone()),
            Some(Answer::Open { is_assumed }) => {
                *is_assumed = true;
                return Ok(Vec::new());
            }
            None => self.answers.insert(pair, Answer::Open { is_assumed: false }),
        };
        self.spend(STEPS_FOR_A_PAIR)?;
        let held_before = self.held.len();
        let mut reasons = match pair.part {
            Some(union) => self.union(pair, union)?,
            None => self.keywords(pair)?,
        };
        if !reasons.is_empty() {
            reasons = self.through_writer(pair, reasons)?;
        }
        let before = self.answers.insert(pair, Answer::Known(reasons.clone()));
        if reasons.is_empty() {
            self.held.push(pair);
        } else if matches!(before, Some(Answer::Open { is_assumed: true })) {
            for doubtful in self.held.split_off(held_before) {
                self.answers.remove(&doubtful);
            }
        }
        Ok(reasons)
    }

    /// What the writer's own keywords do not ensure, one of its `allOf` may, or every option of one of its unions.
    fn through_writer(&mut self, pair: Pair, mut reasons: Reasons) -> Result<Reasons, String> {
        let (reader, writer) = self.nodes(pair);
        let is_bare = writer.rules.is_empty() && writer.in_place().len() == writer.edges.len();
        let parts = writer.all(Keyword::AllOf).chunks(1);
        let unions = [Keyword::AnyOf, Keyword::OneOf].map(|it| writer.all(it));
        let mut fewest = if is_bare { usize::MAX } else { reasons.len() };
        self.descend()?;
        for options in parts.chain(unions).filter(|it| !it.is_empty()) {
            let mut found = Vec::new();
            if pair.part == Some(Keyword::OneOf)
                && options[0].keyword == Keyword::AnyOf
                && options.len() > 1
                && self.may_overlap(pair, reader.all(Keyword::OneOf))?
            {
                found =
                    because("the reader has oneOf where the writer has anyOf, and a value may match several options");
            }
            for option in options {
                self.spend(1)?;
                found.extend(self.answer(Pair { writer: option.to, ..pair })?);
                if found.len() >= BREAKS_MAX {
                    break;
                }
            }
            if found.len() < fewest {
                fewest = found.len();
                reasons = found;
            }
            if reasons.is_empty() {
                break;
            }
        }
        self.depth -= 1;
        Ok(reasons)
    }

    /// Each of the writer's types needs an option that reads it. As in Confluent's registry, an option may be added to
    /// `oneOf` without proof that it overlaps no other.
    fn union(&mut self, pair: Pair, union: Keyword) -> Result<Reasons, String> {
        let options = self.nodes(pair).0.all(union);
        'types: for types in (0..7).map(|bit| 1 << bit).filter(|it| it & pair.types != 0) {
            let start = self.next_options.get(&pair.reader).copied().unwrap_or(0);
            let mut nearest: Option<Reasons> = None;
            for index in (0..options.len()).map(|it| (start + it) % options.len()) {
                let option = Pair { reader: options[index].to, types, ..pair };
                self.spend(1)?;
                if self.nodes(option).0.possible & types != 0 {
                    let reasons = self.reads(option)?;
                    if reasons.is_empty() {
                        self.next_options.insert(pair.reader, index + 1);
                        continue 'types;
                    }
                    nearest = nearest.filter(|it| it.len() <= reasons.len()).or(Some(reasons));
                }
            }
            let lacking = || {
                because(format!("no option of the reader's {} is of type {}", union.name(), type_names(types).concat()))
            };
            return Ok(nearest.unwrap_or_else(lacking));
        }
        Ok(Vec::new())
    }

    fn keywords(&mut self, pair: Pair) -> Result<Reasons, String> {
        let (reader, writer) = self.nodes(pair);
        let rules = Rules { reader, writer, types: pair.types, has_defaults: !pair.is_flipped, needs: Vec::new() };
        self.spend(rules.steps())?;
        let mut reasons = Vec::new();
        for need in rules.gather((pair.reader, pair.writer)) {
            let (at, found) = self.meet(pair, need)?;
            self.spend(STEPS_FOR_A_REASON * found.len())?;
            reasons.extend(
                found.into_iter().map(|it| if at.is_empty() { it } else { Rc::new(Reason(at.clone(), Some(it))) }),
            );
            if reasons.len() >= BREAKS_MAX {
                break;
            }
        }
        Ok(reasons)
    }

    fn meet(&mut self, pair: Pair, need: Need) -> Result<(String, Reasons), String> {
        let unmet = match need {
            Need::Unmet { at, why } => return Ok((at, because(why))),
            Need::Reads { at, reader, writers, types, why } => {
                let mut reasons = Vec::new();
                for writer in writers {
                    reasons = self.reads(Pair { reader, writer, types, ..pair })?;
                    if reasons.is_empty() {
                        return Ok((at, reasons));
                    }
                }
                return Ok((at, why.map_or(reasons, because)));
            }
            Need::Excludes { reader, writer } => {
                let flipped = Pair { reader: writer, writer: reader, is_flipped: !pair.is_flipped, ..pair };
                (!self.reads(flipped)?.is_empty()).then(|| "the reader's not excludes more than the writer's".into())
            }
            Need::Same { keyword, reader, writer } => (!self.is_same(Pair { reader, writer, ..pair })?)
                .then(|| format!("a change that bears on {} cannot be judged", keyword.name())),
        };
        Ok((String::new(), unmet.map(because).unwrap_or_default()))
    }

    /// Whether the two subschemas differ in annotations at most.
    fn is_same(&mut self, pair: Pair) -> Result<bool, String> {
        let mut seen = HashSet::from([pair]);
        let mut waiting = vec![pair];
        while let Some(pair) = waiting.pop() {
            let (reader, writer) = self.nodes(pair);
            self.spend(STEPS_FOR_A_PAIR + reader.size() + reader.in_place().len())?;
            let [read, written] =
                [reader, writer].map(|it| (it.types, &it.rules, it.pattern.as_ref().map(|it| &it.source)));
            let labels = |node: &'a Node| node.edges.iter().map(|it| (it.keyword, &it.name));
            if read != written || !labels(reader).eq(labels(writer)) {
                return Ok(false);
            }
            let below = reader.edges.iter().zip(&writer.edges).map(|(read, written)| Pair {
                reader: read.to,
                writer: written.to,
                ..pair
            });
            waiting.extend(below.filter(|it| seen.insert(*it)));
        }
        Ok(true)
    }

    fn may_overlap(&mut self, pair: Pair, options: &[Edge]) -> Result<bool, String> {
        self.spend(options.len())?;
        let mut types = options.iter().map(|it| self.nodes(Pair { reader: it.to, ..pair }).0.possible & pair.types);
        Ok(types.try_fold(0, |all, it| (all & it == 0).then_some(all | it)).is_none())
    }

    fn nodes(&self, pair: Pair) -> (&'a Node, &'a Node) {
        let reader = usize::from(pair.is_flipped);
        (&self.graphs[reader].nodes[pair.reader], &self.graphs[1 - reader].nodes[pair.writer])
    }

    fn descend(&mut self) -> Result<(), String> {
        self.depth += 1;
        if self.depth > DEPTH_MAX {
            return Err(format!("comparing the schemas goes deeper than the limit of {DEPTH_MAX} subschemas"));
        }
        self.spend(1)
    }

    fn spend(&mut self, steps: usize) -> Result<(), String> {
        self.steps = self.steps.saturating_add(steps);
        if self.steps > STEPS_MAX {
            return Err(format!("comparing the schemas takes more than the limit of {STEPS_MAX} steps"));
        }
        Ok(())
    }
}
