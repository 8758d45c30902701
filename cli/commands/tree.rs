//! A report as a tree that keeps its order, and its two forms: indented text with tables, and JSON.

use std::borrow::Cow;
use std::io::{self, BufWriter, Write};
use std::time::Duration;

use bytesize::ByteSize;
use sakia_state::Offset;
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::output::{escape, time, unless_closed};

pub type Fields = Vec<(Cow<'static, str>, Node)>;

pub enum Node {
    Plain(Value),
    /// These three are numbers in JSON. In text they have a unit, so their names drop `_bytes` or `_ms`.
    Bytes(u64),
    TimeMs(i64),
    DurationMs(i64),
    List(Vec<Node>),
    Map(Fields),
    /// So many rows with the same plain fields, made as they are written: an object can hold a million batches.
    Table(usize, Box<dyn Fn(usize) -> Fields + Send>),
}

macro_rules! fields {
    ($($name:ident: $value:expr),* $(,)?) => { vec![$((stringify!($name).into(), Node::from($value))),*] };
}
pub(crate) use fields;

macro_rules! plain {
    ($($kind:ty),*) => {
        $(impl From<$kind> for Node {
            fn from(value: $kind) -> Self {
                Node::Plain(value.into())
            }
        })*
    };
}
plain!(bool, i16, i32, i64, u32, u64, usize, f64, &str, String);

impl From<Offset> for Node {
    fn from(offset: Offset) -> Self {
        offset.0.into()
    }
}

impl<T: Into<Node>> From<Option<T>> for Node {
    fn from(value: Option<T>) -> Self {
        value.map_or(Node::Plain(Value::Null), Into::into)
    }
}

impl From<Fields> for Node {
    fn from(fields: Fields) -> Self {
        Node::Map(fields)
    }
}

impl<T: Into<Node>> FromIterator<T> for Node {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Node::List(items.into_iter().map(Into::into).collect())
    }
}

impl Node {
    pub fn table<T: Send + 'static>(rows: Vec<T>, fields: fn(&T) -> Fields) -> Node {
        Node::Table(rows.len(), Box::new(move |index| fields(&rows[index])))
    }

    /// The escaped text of whatever fits on a line.
    fn inline(&self) -> Option<String> {
        Some(match self {
            Node::Plain(Value::Null) | Node::Table(0, _) => "none".into(),
            Node::Plain(Value::String(text)) if text.is_empty() => "\"\"".into(),
            Node::Plain(Value::String(text)) => escape(text).into_owned(),
            Node::Plain(value) => value.to_string(),
            Node::Bytes(bytes) => ByteSize(*bytes).to_string(),
            Node::TimeMs(ms) => time(*ms),
            Node::DurationMs(ms @ 0..) => {
                humantime::format_duration(Duration::from_millis(ms.unsigned_abs())).to_string()
            }
            Node::DurationMs(ms) => ms.to_string(),
            Node::List(items) if items.is_empty() => "none".into(),
            Node::Map(fields) if fields.is_empty() => "{}".into(),
            Node::List(_) | Node::Map(_) | Node::Table(..) => return None,
        })
    }

    fn label<'name>(&self, name: &'name str) -> Cow<'name, str> {
        escape(match self {
            Node::Bytes(_) => name.trim_end_matches("_bytes"),
            Node::TimeMs(_) | Node::DurationMs(_) | Node::Plain(Value::Null) => name.trim_end_matches("_ms"),
            _ => name,
        })
    }

    /// Writes whole lines. The first begins with `lead`, and the others with as many spaces.
    fn write_text(&self, out: &mut impl Write, lead: &str) -> io::Result<()> {
        if let Some(text) = self.inline() {
            return writeln!(out, "{lead}{text}");
        }
        let indent = " ".repeat(lead.len());
        let mut leads = std::iter::once(lead).chain(std::iter::repeat(indent.as_str()));
        match self {
            Node::List(items) => {
                items.iter().zip(leads).try_for_each(|(item, lead)| item.write_text(out, &format!("{lead}- ")))
            }
            Node::Map(fields) => fields.iter().zip(leads).try_for_each(|((name, node), lead)| match node.inline() {
                Some(text) => writeln!(out, "{lead}{}: {text}", node.label(name)),
                None => {
                    writeln!(out, "{lead}{}:", node.label(name))?;
                    node.write_text(out, &format!("{indent}  "))
                }
            }),
            Node::Table(count, row) => {
                let header: Vec<_> = row(0).iter().map(|(name, node)| node.label(name).to_uppercase()).collect();
                let cells = |index| row(index).iter().map(|(_, node)| node.inline().unwrap_or_default()).collect();
                let mut lines = std::iter::once(header.clone()).chain((0..*count).map(cells));
                let mut widths = vec![0; header.len()];
                for line in lines.clone() {
                    widths.iter_mut().zip(line).for_each(|(width, cell)| *width = cell.chars().count().max(*width));
                }
                lines.try_for_each(|line| {
                    let line: String =
                        line.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
                    writeln!(out, "{}{}", leads.next().unwrap_or_default(), line.trim_end())
                })
            }
            _ => Ok(()),
        }
    }
}

impl Serialize for Node {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Node::Plain(value) => value.serialize(serializer),
            Node::Bytes(bytes) => bytes.serialize(serializer),
            Node::TimeMs(ms) | Node::DurationMs(ms) => ms.serialize(serializer),
            Node::List(items) => serializer.collect_seq(items),
            Node::Map(fields) => serializer.collect_map(fields.iter().map(|(name, node)| (name, node))),
            Node::Table(count, row) => serializer.collect_seq((0..*count).map(|index| Node::Map(row(index)))),
        }
    }
}

/// JSON lets some characters that a terminal acts on stand unescaped.
struct Inert;

impl serde_json::ser::Formatter for Inert {
    fn write_string_fragment<W: ?Sized + Write>(&mut self, out: &mut W, fragment: &str) -> io::Result<()> {
        out.write_all(escape(fragment).as_bytes())
    }
}

pub fn print(fields: Fields, json: bool) -> anyhow::Result<()> {
    let tree = Node::Map(fields);
    let mut out = BufWriter::new(io::stdout().lock());
    let written = if json {
        let serialized = tree.serialize(&mut serde_json::Serializer::with_formatter(&mut out, Inert));
        serialized.map_err(io::Error::from).and_then(|()| writeln!(out))
    } else {
        tree.write_text(&mut out, "")
    };
    unless_closed(written.and_then(|()| out.flush()))
}
