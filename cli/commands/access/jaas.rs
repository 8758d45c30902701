//! The value of `sasl.jaas.config`: `MODULE required name="value" ...;`. An error never quotes it.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

const CONTROL_FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];

#[derive(Debug)]
pub(super) struct Jaas {
    /// The class's name, without its package.
    pub module: String,
    pub options: BTreeMap<String, String>,
}

enum Token {
    Text(String),
    Sign(char),
}

/// Takes exactly one module, as Kafka's clients do.
pub(super) fn parse(text: &str) -> Option<Jaas> {
    let tokens = tokens(text)?;
    let [Token::Text(class), Token::Text(flag), options @ .., Token::Sign(';')] = tokens.as_slice() else {
        return None;
    };
    let options = options.chunks(3).map(|option| match option {
        [Token::Text(name), Token::Sign('='), Token::Text(value)] => Some((name.clone(), value.clone())),
        _ => None,
    });
    let jaas = Jaas { module: class.rsplit('.').next()?.to_owned(), options: options.collect::<Option<_>>()? };
    CONTROL_FLAGS.contains(&flag.to_ascii_lowercase().as_str()).then_some(jaas)
}

/// Splits as Java's `StreamTokenizer` does: into words, quoted strings and signs, without comments.
fn tokens(text: &str) -> Option<Vec<Token>> {
    let is_word = |c: &char| c.is_ascii_alphanumeric() || "-_$.".contains(*c) || !c.is_ascii();
    let mut chars = text.chars().peekable();
    let mut tokens = Vec::new();
    while let Some(c) = chars.next() {
        match c {
            '"' | '\'' => tokens.push(Token::Text(quoted(&mut chars, c)?)),
            '/' if chars.next_if_eq(&'*').is_some() => {
                while chars.next()? != '*' || chars.next_if_eq(&'/').is_none() {}
            }
            '/' => _ = chars.find(|c| matches!(c, '\n' | '\r')),
            _ if c <= ' ' => {}
            _ if is_word(&c) => {
                let rest = std::iter::from_fn(|| chars.next_if(is_word));
                tokens.push(Token::Text(std::iter::once(c).chain(rest).collect()));
            }
            _ => tokens.push(Token::Sign(c)),
        }
    }
    Some(tokens)
}

fn quoted(chars: &mut Peekable<Chars>, quote: char) -> Option<String> {
    let mut text = String::new();
    loop {
        text.push(match chars.next()? {
            '\\' => escaped(chars)?,
            c if c == quote => return Some(text),
            c => c,
        });
    }
}

fn escaped(chars: &mut Peekable<Chars>) -> Option<char> {
    Some(match chars.next()? {
        'a' => '\x07',
        'b' => '\x08',
        'f' => '\x0c',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'v' => '\x0b',
        first @ '0'..='7' => {
            let more = std::iter::from_fn(|| chars.next_if(|c| c.is_digit(8))).take(if first <= '3' { 2 } else { 1 });
            u8::from_str_radix(&std::iter::once(first).chain(more).collect::<String>(), 8).ok()?.into()
        }
        other => other,
    })
}
