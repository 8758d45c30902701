//! One walk over a payload, which checks it and can print it as JSON. Checking allocates nothing.

use std::io::Write;

use serde::Serialize;
use serde_json::json;

use super::types::{Field, Id, Members, Type, Types};
use crate::decimal::UNSCALED;
use crate::fault::{Outcome, deeper, fault};
use crate::text::Capped;

/// Nulls and records take no bytes, so a payload's length alone does not bound the work.
const VALUES_BASE: usize = 1000;
const VALUES_PER_BYTE: usize = 10;
/// The names of fields and symbols make the JSON much longer than the payload.
const JSON_BYTES_MAX: usize = 64 << 20;

pub(super) struct Reader<'a, const PRINTS: bool> {
    types: &'a Types,
    rest: &'a [u8],
    values_left: usize,
    json: Capped,
}

/// Of an array's items or a map's entries.
pub(super) struct Block {
    pub(super) count: u64,
    size: Option<usize>,
    bytes_left_before: usize,
}

pub(super) fn validate(types: &Types, payload: &[u8]) -> Result<(), String> {
    walk::<false>(types, payload)?;
    Ok(())
}

pub(super) fn decode(types: &Types, payload: &[u8]) -> Result<String, String> {
    String::from_utf8(walk::<true>(types, payload)?).map_err(|error| error.to_string())
}

fn walk<const PRINTS: bool>(types: &Types, payload: &[u8]) -> Outcome<Vec<u8>> {
    let mut reader = Reader::<PRINTS>::new(types, payload);
    if types.is_raw() {
        reader.bytes(types.root, payload.len())?;
    } else {
        reader.value(types.root, 0)?;
    }
    reader.end(payload)?;
    Ok(reader.json.bytes)
}

impl<'a, const PRINTS: bool> Reader<'a, PRINTS> {
    pub(super) fn new(types: &'a Types, payload: &'a [u8]) -> Self {
        let values_left = VALUES_BASE + VALUES_PER_BYTE * payload.len();
        Reader { types, rest: payload, values_left, json: Capped::new(JSON_BYTES_MAX) }
    }

    pub(super) fn end(&self, payload: &[u8]) -> Outcome {
        match (self.rest.len(), payload.len()) {
            (0, _) => Ok(()),
            (left, all) => {
                Err(fault(format!("the record ends before its payload does, with {left} of {all} bytes left")))
            }
        }
    }

    /// Prints only the next value.
    pub(super) fn json(&mut self, id: Id, depth: usize, bytes_max: usize) -> Outcome<Vec<u8>> {
        self.json = Capped::new(bytes_max);
        self.value(id, depth)?;
        self.json.bytes.shrink_to_fit();
        Ok(std::mem::take(&mut self.json.bytes))
    }

    #[inline]
    pub(super) fn count(&mut self) -> Outcome {
        self.values_left = self.values_left.checked_sub(1).ok_or_else(|| {
            fault(format!("it has more values than the limit of {VALUES_BASE} and {VALUES_PER_BYTE} for each byte"))
        })?;
        Ok(())
    }

    fn value(&mut self, id: Id, depth: usize) -> Outcome {
        self.count()?;
        match &self.types[id] {
            Type::Null => self.print(&()),
            Type::Boolean => self.boolean().and_then(|it| self.print(&it)),
            Type::Int => self.varint(32).and_then(|it| self.print(&it)),
            Type::Long => self.varint(64).and_then(|it| self.print(&it)),
            Type::Float => self.array().and_then(|it| self.float(f32::from_le_bytes(it))),
            Type::Double => self.array().and_then(|it| self.float(f64::from_le_bytes(it))),
            Type::Bytes => self.length().and_then(|length| self.bytes(id, length)),
            Type::Fixed(_, size) => self.bytes(id, *size),
            Type::String => self.string(),
            Type::Enum(_, symbols, _) => self.symbol(symbols).and_then(|it| self.print(it)),
            Type::Union(branches) => self.branch(branches).and_then(|it| self.value(it, depth)),
            Type::Record(_, fields) => self.record(fields, deeper(depth)?),
            Type::Array(items) => {
                let depth = deeper(depth)?;
                self.blocks(*b"[]", |reader| reader.value(*items, depth))
            }
            Type::Map(values) => {
                let depth = deeper(depth)?;
                self.blocks(*b"{}", |reader| {
                    reader.string()?;
                    reader.mark(b':');
                    reader.value(*values, depth)
                })
            }
        }
    }

    fn record(&mut self, fields: &Members<Field>, depth: usize) -> Outcome {
        self.mark(b'{');
        for (name, field) in &fields.list {
            self.print(name)?;
            self.mark(b':');
            self.value(field.id, depth).map_err(|fault| fault.within(name))?;
            self.mark(b',');
        }
        self.close(b'}');
        Ok(())
    }

    fn blocks(&mut self, [open, close]: [u8; 2], item: impl Fn(&mut Self) -> Outcome) -> Outcome {
        self.mark(open);
        while let Some(block) = self.block()? {
            for _ in 0..block.count {
                item(self)?;
                self.mark(b',');
            }
            self.end_block(&block)?;
        }
        self.close(close);
        Ok(())
    }

    /// `None` after the last.
    pub(super) fn block(&mut self) -> Outcome<Option<Block>> {
        let count = self.varint(64)?;
        // After a negative count comes the block's size, which a reader that skips the block relies on.
        let size = if count < 0 { Some(self.length()?) } else { None };
        Ok((count != 0).then_some(Block { count: count.unsigned_abs(), size, bytes_left_before: self.rest.len() }))
    }

    pub(super) fn end_block(&self, block: &Block) -> Outcome {
        if block.size.is_some_and(|size| size != block.bytes_left_before - self.rest.len()) {
            return Err(fault("a block's size is not that of its items"));
        }
        Ok(())
    }

    pub(super) fn boolean(&mut self) -> Outcome<bool> {
        match self.array()? {
            [byte @ (0 | 1)] => Ok(byte == 1),
            _ => Err(fault("a boolean is neither 0 nor 1")),
        }
    }

    pub(super) fn symbol(&mut self, symbols: &'a Members<()>) -> Outcome<&'a str> {
        Ok(&self.choose(&symbols.list, "the enum has no symbol with this index")?.0)
    }

    pub(super) fn branch(&mut self, branches: &'a [Id]) -> Outcome<Id> {
        self.choose(branches, "the union has no branch with this index").copied()
    }

    fn choose<T>(&mut self, among: &'a [T], missing: &'static str) -> Outcome<&'a T> {
        usize::try_from(self.varint(32)?).ok().and_then(|index| among.get(index)).ok_or_else(|| fault(missing))
    }

    fn string(&mut self) -> Outcome {
        let length = self.length()?;
        let bytes = self.take(length)?;
        if !PRINTS && bytes.is_ascii() {
            return Ok(());
        }
        self.print(utf8(bytes)?)
    }

    pub(super) fn text(&mut self) -> Outcome<&'a str> {
        let length = self.length()?;
        utf8(self.take(length)?)
    }

    fn bytes(&mut self, id: Id, length: usize) -> Outcome {
        let bytes = self.take(length)?;
        if !PRINTS {
            return Ok(());
        }
        let text = || bytes.iter().copied().map(char::from).collect::<String>();
        match self.types.decimal(id).map(|it| it.print(bytes)) {
            None => self.print(&text()),
            Some(None) => self.print(&json!({UNSCALED: text()})),
            Some(Some(number)) => self.json.write_all(number.as_bytes()).map_err(|error| fault(error.to_string())),
        }
    }

    fn float(&mut self, number: impl Serialize + Into<f64> + Copy) -> Outcome {
        match number.into() {
            f64::INFINITY => self.print("Infinity"),
            f64::NEG_INFINITY => self.print("-Infinity"),
            wide if wide.is_nan() => self.print("NaN"),
            _ => self.print(&number),
        }
    }

    pub(super) fn length(&mut self) -> Outcome<usize> {
        usize::try_from(self.varint(64)?).map_err(|_| fault("a length is negative"))
    }

    /// A zigzag number of at most `bits` bits.
    #[inline]
    pub(super) fn varint(&mut self, bits: u32) -> Outcome<i64> {
        let mut zigzag = 0;
        let mut shift = 0;
        loop {
            let [byte] = self.array()?;
            if bits - shift < 7 && byte >> (bits - shift) != 0 {
                return Err(fault(format!("a number has more than {bits} bits")));
            }
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed());
            }
            shift += 7;
        }
    }

    pub(super) fn array<const N: usize>(&mut self) -> Outcome<[u8; N]> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or_else(|| fault("the payload ends too soon"))?;
        self.rest = rest;
        Ok(*bytes)
    }

    pub(super) fn take(&mut self, length: usize) -> Outcome<&'a [u8]> {
        self.rest.split_off(..length).ok_or_else(|| fault("the payload ends too soon"))
    }

    fn print(&mut self, value: &(impl Serialize + ?Sized)) -> Outcome {
        if PRINTS {
            serde_json::to_writer(&mut self.json, value).map_err(|error| fault(error.to_string()))?;
        }
        Ok(())
    }

    fn mark(&mut self, punctuation: u8) {
        if PRINTS {
            self.json.bytes.push(punctuation);
        }
    }

    fn close(&mut self, bracket: u8) {
        if PRINTS {
            self.json.bytes.pop_if(|last| *last == b',');
            self.json.bytes.push(bracket);
        }
    }
}

fn utf8(bytes: &[u8]) -> Outcome<&str> {
    str::from_utf8(bytes).map_err(|_| fault("a string is not UTF-8"))
}
