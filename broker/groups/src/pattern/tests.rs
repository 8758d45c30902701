//! Each expectation is what RE2/J 1.8 gives.

use super::Pattern;

/// A pattern, a name that it matches and one that it does not.
const MATCHES: &[(&str, &str, &str)] = &[
    ("a|b", "b", "ab"),
    (r"(^orders\..*)|(^logs-.*)", "logs-1", "orders"),
    ("^orders", "orders", "orders-1"),
    (r"\Qa.b\E.*", "a.b-1", "a-b-1"),
    (r"\Qa.b", "a.b", "a-b"),
    (r"\Qab\E+", "abb", "abab"),
    (r"a\Q\E*", "aa", "b"),
    (r"\Q)|(\\E", r")|(\", ""),
    ("a{", "a{", "a"),
    ("a{,2}", "a{,2}", "aa"),
    ("a{01}", "a{01}", "a"),
    ("a{1, 2}", "a{1, 2}", "a"),
    ("a{1,2,}", "a{1,2,}", "a"),
    ("{a}]", "{a}]", "a"),
    ("a{2}b{1,}?c{0,1}", "aabb", "abb"),
    (".{0,1000}", "abc", "\n"),
    ("a??", "", "aa"),
    ("a+(?i)?", "", "A"),
    (r"\141\56\0?", "a.", "ab"),
    (r"\1411", "a1", "a"),
    (r"\x61\x{62}\x{d800}?", "ab", "a"),
    (r"\<a\>\_\-\ ", "<a>_- ", "a_- "),
    (r"a\b{start}", "a{start}", "a"),
    ("[a[b]+", "a[b", "]"),
    ("[a[b]]", "a]", "a"),
    ("[a&&b]+", "a&b", "c"),
    ("[a~~b]+", "a~b", "c"),
    ("[+--b]+", "+,-b", "a"),
    ("[a-c-e]+", "b-e", "d"),
    (r"[\w-.]+", "a-b.c", ","),
    ("[]a]+", "]a", "b"),
    ("[^]a]", "b", "]"),
    ("[a-]+", "a-", "b"),
    ("[:alpha:]+", "a:l", "b"),
    ("[[:digit:][:^word:]]+", "1.", "a"),
    (r"[^\D1]", "2", "1"),
    (r"\s", "\x0c", "\x0b"),
    (r"a\b.\B-", "a--", "ab-"),
    (r"\pL\p{Lu}\p{^Greek}\P{^Latin}\PN\p{Any}", "aBcde1", "abcde1"),
    (r"[\p{Yi}\p{Cs}é-ü]|a", "a", "b"),
    ("(?P<1>a)(?<b_>b)", "ab", "a"),
    ("(?i)a|b", "B", "c"),
    ("((?i)a)b", "Ab", "AB"),
    ("(?i:a(?-i)b)c", "Abc", "ABc"),
    ("(?)(?ii-iU)a", "a", "A"),
    ("(?i)[^a]", "b", "A"),
    (r"(?i)\x{212a}[\x{17f}]", "kS", "ka"),
    ("(?s).", "\n", "ab"),
    ("(?m)a$\n^b", "a\nb", "ab"),
    ("^*a$+()|", "", "b"),
];

const INVALID: &[&str] = &[
    "(",
    "a)(b",
    "[a",
    "[]",
    "[a-",
    "*",
    "a|+",
    "(?:?)",
    "(?i)*",
    "{1}",
    "a**",
    "a*+",
    "a{*",
    "a{1}{2}",
    "a{1001}",
    "a{2,1}",
    "a{99999999999}",
    r"\",
    r"\1",
    r"\8",
    r"\C",
    r"\E",
    r"\Z",
    r"\e",
    r"\u0061",
    r"\x6",
    r"\x{}",
    r"\x{+61}",
    r"\x{110000}",
    r"[\b]",
    r"[\Qa\E]",
    r"[a-\d]",
    "[b-a]",
    "[a--b]",
    "[[:nope:]]",
    "[[:]",
    r"\p",
    r"\p{greek}",
    r"\p{Letter}",
    r"\p{Alphabetic}",
    r"\p{sc=Greek}",
    "(?x)a",
    "(?u)a",
    "(?R)a",
    "(?-)a",
    "(?i-:a)",
    "(?i",
    "(?=a)",
    "(?<!a)b",
    "(?<>a)",
    "(?P<a.b>a)",
    "(?<a>a)(?<a>b)",
    "(?P=a)",
];

#[test]
fn a_pattern_matches_what_it_does_in_kafka() {
    for (pattern, matched, other) in MATCHES {
        for compiled in [Pattern::of_topics(pattern), Pattern::of_ids(pattern)] {
            let compiled = compiled.unwrap_or_else(|failure| panic!("{failure:?}"));
            assert!(compiled.matches(matched) && !compiled.matches(other), "{pattern}");
        }
    }
}

#[test]
fn only_the_short_classes_and_word_boundaries_are_ascii() {
    let matches = |pattern, id| Pattern::of_ids(pattern).unwrap().matches(id);
    assert!(matches(r".[^a]\pL\W\D\S\é", "éééé٣\u{a0}é") && matches(r"a\bé\B", "aé") && matches("(?i)é", "É"));
    assert!(!matches(r"\w|\pN", "é") && !matches(r"\d", "٣") && !matches(r"\s", "\u{a0}"));
}

#[test]
fn a_pattern_that_kafka_refuses_is_refused() {
    for pattern in INVALID {
        let message = Pattern::of_topics(pattern).expect_err(pattern).message.unwrap();
        assert!(message.contains(&format!("`{pattern}`")), "{message}");
    }
}

#[test]
fn a_wide_class_costs_little_in_a_pattern_of_topics() {
    assert!(Pattern::of_topics(r"\pL{249}").is_ok());
    assert!(Pattern::of_topics(&"a.*|".repeat(3000)).is_ok());
}

#[test]
fn the_case_of_only_a_few_wide_classes_is_ignored() {
    assert!(Pattern::of_topics(&format!("(?is){}", r".[^a]\W[a-z]".repeat(200))).is_ok());
    for class in [r"[\x00-\x{10ffff}]", r"\p{Any}", r"[a\W]", "[a[:^digit:]]"] {
        assert!(Pattern::of_topics(&class.repeat(17)).is_ok());
        assert!(Pattern::of_topics(&format!("(?i){}", class.repeat(17))).is_err(), "{class}");
    }
}
