//! Runs boon, and words its errors without the record's values.

use std::sync::Arc;

use boon::{Compiler, Draft, ErrorKind, InstanceToken, SchemaIndex, Schemas, SchemeUrlLoader, ValidationError};
use serde_json::Value;

use super::graph::Graph;
use super::multiples::{DIGITS, DIVIDE, use_divisors};
use super::rewrite::{self, UNIQUE};
use super::value::{brief, token};
use super::work::{STACK_MAX, Work};

/// The document's name. boon checks no document of this host against the metaschema, which `read` has made needless.
const NAME: &str = "schema://json-schema.org/graph";
/// boon collects every error, so it is not asked for reasons that could take more memory than this.
const ERROR_BYTES_MAX: usize = 16 << 20;
/// A level of boon's recursion takes up to 14 KiB in a debug build.
const LEVEL_BYTES: usize = 20 << 10;
/// So many levels take less than half of a 2 MiB stack.
const LEVELS_ON_THE_CALLERS_STACK: usize = 64;

pub(super) struct Validator {
    schemas: Schemas,
    verdict: SchemaIndex,
    reasons: SchemaIndex,
    divisors: Arc<[Value]>,
}

impl Validator {
    pub fn compile(graph: &Graph) -> Result<Validator, String> {
        let failed = |error| format!("the schema cannot be compiled: {error}");
        let mut compiler = Compiler::new();
        // The default loader reads files. This one knows no scheme, and the document refers only to itself.
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        compiler.set_default_draft(Draft::V2020_12);
        compiler.enable_format_assertions();
        DIGITS.into_iter().chain([DIVIDE, UNIQUE]).for_each(|it| compiler.register_format(it));
        let (document, divisors) = rewrite::document(graph);
        compiler.add_resource(NAME, document).map_err(failed)?;
        let mut schemas = Schemas::new();
        let verdict = compiler.compile(&format!("{NAME}#/$defs/verdict"), &mut schemas).map_err(failed)?;
        let reasons = compiler.compile(&format!("{NAME}#/$defs/reasons"), &mut schemas).map_err(failed)?;
        Ok(Validator { schemas, verdict, reasons, divisors: divisors.into() })
    }

    /// The rare record that is too deep for the caller's stack is validated on a thread of its own, and waited for.
    pub fn validate(&self, graph: &Graph, record: &Value, work: Work) -> Result<(), String> {
        if work.stack <= LEVELS_ON_THE_CALLERS_STACK {
            return self.run(graph, record, work);
        }
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(STACK_MAX * LEVEL_BYTES);
            let running = thread.spawn_scoped(scope, || self.run(graph, record, work));
            let running = running.map_err(|error| format!("no thread could be started to validate it: {error}"))?;
            running.join().unwrap_or_else(|_| Err("the validator failed".into()))
        })
    }

    fn run(&self, graph: &Graph, record: &Value, work: Work) -> Result<(), String> {
        use_divisors(&self.divisors);
        if self.schemas.validate(record, self.verdict).is_ok() {
            return Ok(());
        }
        if work.error_bytes > ERROR_BYTES_MAX {
            return Err("it does not match the schema, and is past the limit on size for saying where".into());
        }
        self.schemas.validate(record, self.reasons).map_err(|error| describe(graph, first_cause(&error)))
    }
}

/// Goes into a union only if a single option has the value's type.
fn first_cause<'e, 's, 'v>(mut error: &'e ValidationError<'s, 'v>) -> &'e ValidationError<'s, 'v> {
    loop {
        let cause = match error.kind {
            ErrorKind::AnyOf | ErrorKind::OneOf(_) => {
                let mut near = error.causes.iter().filter(|it| !is_of_other_type(it, error));
                near.next().filter(|_| near.next().is_none())
            }
            ErrorKind::Contains | ErrorKind::MinContains { .. } | ErrorKind::PropertyName { .. } => None,
            // Some causes come in the order of a hash set.
            _ => error.causes.iter().min_by_key(|it| match it.instance_location.tokens.get(depth(error)) {
                Some(InstanceToken::Item(index)) => (*index, ""),
                Some(InstanceToken::Prop(key)) => (0, key.as_ref()),
                None => (0, ""),
            }),
        };
        let Some(cause) = cause else { return error };
        error = cause;
    }
}

fn is_of_other_type(option: &ValidationError, union: &ValidationError) -> bool {
    match (&option.kind, option.causes.as_slice()) {
        (ErrorKind::Reference { .. }, [cause]) => is_of_other_type(cause, union),
        (kind, _) => matches!(kind, ErrorKind::Type { .. }) && depth(option) == depth(union),
    }
}

fn depth(error: &ValidationError) -> usize {
    error.instance_location.tokens.len()
}

fn describe(graph: &Graph, error: &ValidationError) -> String {
    let tokens = error.instance_location.tokens.iter().map(|it| match it {
        InstanceToken::Prop(key) => format!("/{}", token(key)),
        InstanceToken::Item(index) => format!("/{index}"),
    });
    let mut pointer: String = tokens.collect();
    let property = match &error.kind {
        ErrorKind::Required { want: names }
        | ErrorKind::Dependency { missing: names, .. }
        | ErrorKind::DependentRequired { missing: names, .. } => names.first().copied(),
        ErrorKind::AdditionalProperties { got } => got.first().map(AsRef::as_ref),
        ErrorKind::PropertyName { prop } => Some(prop.as_str()),
        _ => None,
    };
    pointer.extend(property.map(|it| format!("/{}", token(it))));
    format!("{} {}", if pointer.is_empty() { "the record" } else { &pointer }, rule(graph, &error.kind))
}

fn rule(graph: &Graph, kind: &ErrorKind) -> String {
    match kind {
        ErrorKind::Type { got, want } => {
            let wanted: Vec<_> = want.iter().map(|it| it.to_string()).collect();
            format!("must be of type {}, not {got}", wanted.join(" or "))
        }
        ErrorKind::Enum { .. } => "is not a value that enum or const allows".into(),
        ErrorKind::Format { want, .. } if *want == UNIQUE.name => "has equal items, against uniqueItems".into(),
        ErrorKind::Format { want, err, .. } if *want == DIVIDE.name => format!("breaks multipleOf {err}"),
        ErrorKind::Format { want, .. } => format!("does not have the format {want}"),
        ErrorKind::Pattern { want, .. } => {
            let mut patterns = graph.patterns.by_source.values();
            let pattern = patterns.find(|it| it.regex.as_ref().is_some_and(|regex| regex.as_str() == *want));
            format!("does not match the pattern {}", brief(pattern.map_or(want, |it| &it.source)))
        }
        ErrorKind::Required { .. } => "is required".into(),
        ErrorKind::Dependency { prop, .. } | ErrorKind::DependentRequired { prop, .. } => {
            format!("is required where there is {}", brief(prop))
        }
        ErrorKind::AdditionalProperties { .. } => "is not allowed: additionalProperties is false".into(),
        ErrorKind::PropertyName { .. } => "has a name that propertyNames does not allow".into(),
        ErrorKind::MinProperties { want, .. } => format!("breaks minProperties {want}"),
        ErrorKind::MaxProperties { want, .. } => format!("breaks maxProperties {want}"),
        ErrorKind::MinItems { want, .. } => format!("breaks minItems {want}"),
        ErrorKind::MaxItems { want, .. } => format!("breaks maxItems {want}"),
        ErrorKind::MinContains { want, .. } => format!("breaks minContains {want}"),
        ErrorKind::MaxContains { want, .. } => format!("breaks maxContains {want}"),
        ErrorKind::MinLength { want, .. } => format!("breaks minLength {want}"),
        ErrorKind::MaxLength { want, .. } => format!("breaks maxLength {want}"),
        ErrorKind::Minimum { want, .. } => format!("breaks minimum {want}"),
        ErrorKind::Maximum { want, .. } => format!("breaks maximum {want}"),
        ErrorKind::ExclusiveMinimum { want, .. } => format!("breaks exclusiveMinimum {want}"),
        ErrorKind::ExclusiveMaximum { want, .. } => format!("breaks exclusiveMaximum {want}"),
        ErrorKind::Contains => "has no item that matches contains".into(),
        ErrorKind::Not => "matches the schema under not".into(),
        ErrorKind::AnyOf => "matches no option of anyOf".into(),
        ErrorKind::OneOf(None) => "matches no option of oneOf".into(),
        ErrorKind::OneOf(Some((first, second))) => format!("matches options {first} and {second} of oneOf"),
        _ => "is not allowed by the schema".into(),
    }
}
