//! From the syntax of RE2/J, with which Kafka reads patterns, to that of the `regex` crate.
//!
//! The two look alike and differ in many corners, so nothing is passed through: each piece is parsed and written in a
//! form with one meaning. Only whether a name matches is kept, so captures and greed are dropped.

use std::collections::BTreeSet;

const REPEATS_MAX: u32 = 1000;
/// Ignoring case takes time for each character of a class, and a class can hold a million.
const WIDE_CLASSES_MAX: usize = 16;
const NARROW_CHARACTERS_MAX: u32 = 256;
const NO_CHARACTER: &str = r"[^\x00-\x{10ffff}]";
const POSIX_CLASSES: [&str; 14] = [
    "alnum", "alpha", "ascii", "blank", "cntrl", "digit", "graph", "lower", "print", "punct", "space", "upper", "word",
    "xdigit",
];

/// The error says what is wrong with the pattern.
type Parsed<T> = Result<T, &'static str>;

/// Unless `alphabet` is empty, it is the inside of a class that holds every character of the names to be matched.
pub(super) fn translate(pattern: &str, alphabet: &str) -> Parsed<String> {
    let mut translator = Translator { rest: pattern, alphabet, ..Translator::default() };
    while !translator.rest.is_empty() {
        translator.piece()?;
    }
    if translator.wide_classes > WIDE_CLASSES_MAX {
        return Err("it ignores the case of more than 16 classes that reach beyond ASCII");
    }
    if translator.enclosing.is_empty() { Ok(translator.out) } else { Err("a ( is not closed") }
}

#[derive(Default)]
struct Translator<'a> {
    rest: &'a str,
    alphabet: &'a str,
    out: String,
    flags: Flags,
    /// The flags outside each group that is open.
    enclosing: Vec<Flags>,
    group_names: BTreeSet<&'a str>,
    follows_repeat: bool,
    /// Those whose case is ignored.
    wide_classes: usize,
}

#[derive(Default, Clone, Copy)]
struct Flags {
    ignores_case: bool,
    multi_line: bool,
    dot_matches_newline: bool,
}

impl<'a> Translator<'a> {
    fn piece(&mut self) -> Parsed<()> {
        let follows_repeat = std::mem::take(&mut self.follows_repeat);
        if let Some(repeat) = self.repeat()? {
            if follows_repeat {
                return Err("a repetition is repeated");
            }
            if self.out.is_empty() || self.out.ends_with(['|', ':']) {
                return Err("a repetition has nothing to repeat");
            }
            let _is_lazy = self.eat("?");
            self.out += &repeat;
            self.follows_repeat = true;
        } else if let Some(anchor) = self.anchor() {
            self.out += anchor;
        } else if self.eat("|") {
            self.out += "|";
        } else if self.eat("(") {
            self.group()?;
        } else if self.eat(")") {
            self.flags = self.enclosing.pop().ok_or("a ) closes nothing")?;
            self.out += ")";
        } else if self.eat(".") {
            self.out += &self.bracketed(if self.flags.dot_matches_newline { r"\x00-\x{10ffff}" } else { r"^\n" });
        } else if self.eat("[") {
            let class = self.class()?;
            self.put_class(&class);
        } else if self.eat(r"\Q") {
            let quoted = self.until(r"\E").unwrap_or_else(|| std::mem::take(&mut self.rest));
            quoted.chars().for_each(|character| self.put_literal(character.into()));
        } else if let Some(class) = self.escaped_class()? {
            self.put_class(&class);
        } else {
            // RE2/J refuses to repeat a brace that is not escaped.
            self.follows_repeat = self.rest.starts_with('{');
            let character = self.character()?;
            self.put_literal(character);
        }
        Ok(())
    }

    /// A brace that does not begin a well-formed count is a literal.
    fn repeat(&mut self) -> Parsed<Option<String>> {
        if let Some(repeat) = self.eat_one_of(&[("*", "*"), ("+", "+"), ("?", "{0,1}")]) {
            return Ok(Some(repeat.into()));
        }
        let Some(inside) = self.rest.strip_prefix('{') else { return Ok(None) };
        let rest = inside.trim_start_matches(|it: char| it.is_ascii_digit() || it == ',');
        let counts = &inside[..inside.len() - rest.len()];
        let number = |text: &str| {
            let is_number = text == "0" || (text.starts_with(|it| ('1'..='9').contains(&it)) && !text.contains(','));
            is_number.then(|| text.parse().unwrap_or(u32::MAX))
        };
        let (min, max) = counts.split_once(',').unwrap_or((counts, counts));
        let (Some(min), Some(max), Some(rest)) =
            (number(min), number(if max.is_empty() { min } else { max }), rest.strip_prefix('}'))
        else {
            return Ok(None);
        };
        if min > max || max > REPEATS_MAX {
            return Err("a repetition's counts must rise, and be at most 1000");
        }
        self.rest = rest;
        Ok(Some(format!("{{{counts}}}")))
    }

    fn anchor(&mut self) -> Option<&'static str> {
        let [start, end] = if self.flags.multi_line { ["(?m:^)", "(?m:$)"] } else { [r"\A", r"\z"] };
        let words = [(r"\b", r"(?-u:\b)"), (r"\B", r"(?-u:\B)")];
        self.eat_one_of(&[("^", start), ("$", end), (r"\A", r"\A"), (r"\z", r"\z")]).or_else(|| self.eat_one_of(&words))
    }

    /// What follows a `(`: a group with or without a name or flags, or flags alone.
    fn group(&mut self) -> Parsed<()> {
        let outside = self.flags;
        if self.eat("?P<") || self.eat("?<") {
            let is_word = |name: &&str| name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
            let name = self.until(">").filter(is_word).filter(|name| !name.is_empty());
            if !self.group_names.insert(name.ok_or("a group's name must be letters, digits and _")?) {
                return Err("two groups have the same name");
            }
        } else if self.eat("?") {
            self.set_flags(true);
            let is_dangling = self.eat("-") && self.set_flags(false) == 0;
            if !is_dangling && self.eat(")") {
                return Ok(());
            }
            if is_dangling || !self.eat(":") {
                return Err("after (? come only a group's name, or the flags i, m, s and U");
            }
        }
        self.enclosing.push(outside);
        self.out += "(?:";
        Ok(())
    }

    /// Gives how many it has read.
    fn set_flags(&mut self, value: bool) -> usize {
        let rest = self.rest.trim_start_matches(['i', 'm', 's', 'U']);
        let letters = &self.rest[..self.rest.len() - rest.len()];
        self.rest = rest;
        let Flags { ignores_case, multi_line, dot_matches_newline } = &mut self.flags;
        for (letter, flag) in [('i', ignores_case), ('m', multi_line), ('s', dot_matches_newline)] {
            if letters.contains(letter) {
                *flag = value;
            }
        }
        letters.len()
    }

    /// The inside of a class, after its `[`. Classes do not nest, and have no operators.
    fn class(&mut self) -> Parsed<String> {
        let negation = if self.eat("^") { "^" } else { "" };
        let mut items = String::new();
        while items.is_empty() || !self.eat("]") {
            if self.rest.starts_with("[:")
                && let Some(named) = self.until(":]")
            {
                let name = named.get(2..).unwrap_or_default();
                if !POSIX_CLASSES.contains(&name.strip_prefix('^').unwrap_or(name)) {
                    return Err("a class in [: :] has an unknown name");
                }
                self.count_class(name.starts_with('^'));
                items += &format!("[:{name}:]");
            } else if let Some(class) = self.escaped_class()? {
                self.count_class(class.starts_with("[^"));
                items += &class;
            } else {
                let first = self.character()?;
                let last = if !self.rest.starts_with("-]") && self.eat("-") { self.character()? } else { first };
                if first > last {
                    return Err("a range of characters ends before it begins");
                }
                self.count_class(last - first > NARROW_CHARACTERS_MAX);
                items += &range(first, last);
            }
        }
        Ok(format!("{negation}{items}"))
    }

    /// `\d`, `\s` and `\w`, which are ASCII, or a Unicode category or script. It can stand inside a class.
    fn escaped_class(&mut self) -> Parsed<Option<String>> {
        let perl = self.eat_one_of(&[
            (r"\d", "[0-9]"),
            (r"\D", "[^0-9]"),
            (r"\s", r"[\t\n\f\r ]"),
            (r"\S", r"[^\t\n\f\r ]"),
            (r"\w", "[0-9A-Za-z_]"),
            (r"\W", "[^0-9A-Za-z_]"),
        ]);
        if perl.is_some() {
            return Ok(perl.map(Into::into));
        }
        let Some(is_negated) = self.eat_one_of(&[(r"\p", false), (r"\P", true)]) else { return Ok(None) };
        let unknown = r"\p names no Unicode category or script";
        let name = if self.eat("{") { self.until("}") } else { self.take(1) }.ok_or(unknown)?;
        let negation = if is_negated == name.starts_with('^') { "" } else { "^" };
        let name = name.strip_prefix('^').unwrap_or(name);
        let is_name = name.starts_with(char::is_uppercase) && name.chars().all(|it| it.is_alphabetic() || it == '_');
        let class = match name {
            _ if !is_name => return Err(unknown),
            "Any" => r"\p{Any}".into(),
            // Surrogates, which no name holds.
            "Cs" => NO_CHARACTER.into(),
            _ if name.len() <= 2 && name != "Yi" => format!(r"\p{{gc={name}}}"),
            _ => format!(r"\p{{sc={name}}}"),
        };
        self.count_class(true);
        Ok(Some(format!("[{negation}{class}]")))
    }

    /// One character, plain or escaped. It may be a surrogate.
    fn character(&mut self) -> Parsed<u32> {
        let invalid = r"a \ begins no known escape";
        if !self.eat(r"\") {
            return self.pop().map(u32::from).ok_or("a [ is not closed");
        }
        let octal_digits = self.rest.bytes().take(3).take_while(|it| (b'0'..=b'7').contains(it)).count();
        // One digit other than 0 would be a back reference.
        let (digits, radix) = if octal_digits > 1 || self.rest.starts_with('0') {
            (self.take(octal_digits), 8)
        } else if self.eat("x") {
            (if self.eat("{") { self.until("}") } else { self.take(2) }, 16)
        } else {
            let controls = [("a", '\x07'), ("f", '\x0c'), ("n", '\n'), ("r", '\r'), ("t", '\t'), ("v", '\x0b')];
            let character = self.eat_one_of(&controls).or_else(|| self.pop().filter(|it| !it.is_ascii_alphanumeric()));
            return character.map(u32::from).ok_or(invalid);
        };
        let code = digits.filter(|it| !it.starts_with('+')).and_then(|it| u32::from_str_radix(it, radix).ok());
        code.filter(|code| *code <= char::MAX.into()).ok_or(invalid)
    }

    fn put_literal(&mut self, code: u32) {
        self.put(&range(code, code));
    }

    fn put_class(&mut self, inside: &str) {
        self.put(&self.bracketed(inside));
    }

    fn bracketed(&self, inside: &str) -> String {
        match self.alphabet {
            "" => format!("[{inside}]"),
            alphabet => format!("[[{inside}]&&{alphabet}]"),
        }
    }

    fn count_class(&mut self, is_wide: bool) {
        self.wide_classes += usize::from(is_wide && self.flags.ignores_case);
    }

    fn put(&mut self, atom: &str) {
        self.out += &if self.flags.ignores_case { format!("(?i:{atom})") } else { atom.into() };
    }

    fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn eat_one_of<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        choices.iter().find(|(text, _)| self.eat(text)).map(|(_, meaning)| *meaning)
    }

    fn pop(&mut self) -> Option<char> {
        let character = self.rest.chars().next()?;
        self.take(character.len_utf8()).map(|_| character)
    }

    fn take(&mut self, bytes: usize) -> Option<&'a str> {
        let taken;
        (taken, self.rest) = self.rest.split_at_checked(bytes)?;
        Some(taken)
    }

    /// What comes before `end`, which is passed too.
    fn until(&mut self, end: &str) -> Option<&'a str> {
        let before;
        (before, self.rest) = self.rest.split_once(end)?;
        Some(before)
    }
}

/// The characters from `first` to `last`, less the surrogates. A single one can also stand outside a class.
fn range(first: u32, last: u32) -> String {
    let first = char::from_u32(first).unwrap_or('\u{e000}');
    let last = char::from_u32(last).unwrap_or('\u{d7ff}');
    match first.cmp(&last) {
        std::cmp::Ordering::Less => format!("{}-{}", first.escape_unicode(), last.escape_unicode()),
        std::cmp::Ordering::Equal => first.escape_unicode().to_string(),
        std::cmp::Ordering::Greater => NO_CHARACTER.into(),
    }
}
