use super::{jaas, properties};

#[test]
fn properties_are_read_as_java_reads_them() {
    for (text, expected) in [
        ("a=b\r\nc:d\re f\n\tg \x0c= : h ", &[("a", "b"), ("c", "d"), ("e", "f"), ("g", ": h ")][..]),
        ("# C:\\users \\\na=#b\n  ! c\n\nd", &[("a", "#b"), ("d", "")]),
        ("a=b \\\r\n   # c\\\\\nd=e\\\n\nf=g\\", &[("a", "b # c\\"), ("d", "e"), ("f", "g")]),
        (r"a\=b\ c\\=\ \t\n\q\u00e4\uD83D\uDD11é", &[("a=b c\\", " \t\nqä🔑é")]),
    ] {
        let found = properties::parse(text).unwrap();
        assert_eq!(found.iter().map(|it| (&*it.key, &*it.value)).collect::<Vec<_>>(), expected, "{text:?}");
    }
    for escape in [r"\users", r"\u12", r"\u+123", r"\ud83d"] {
        let error = properties::parse(&format!("a=\\\n b\npassword=secret{escape}")).unwrap_err().to_string();
        assert!(error.starts_with("line 3: ") && !error.contains("secret"), "{error}");
    }
}

#[test]
fn a_login_module_is_read_as_kafka_reads_it() {
    for (options, password) in [
        (r#"username="a" password="b; 'c' // d""#, "b; 'c' // d"),
        (r#"password = 'b"c' /* a * comment **/ username=a"#, "b\"c"),
        ("// a comment\n password=b-c_$.1", "b-c_$.1"),
        (r#"password="\"\\\t\1011\477\q""#, "\"\\\tA1'7q"),
    ] {
        let found = jaas::parse(&format!("org.example.PlainLoginModule Required {options} ;")).unwrap();
        assert_eq!((&*found.module, &*found.options["password"]), ("PlainLoginModule", password));
    }
    for text in
        ["", "M required", "M a=b;", "M needed;", "M required a;", "M required a=\"b;", "M required; N required;"]
    {
        assert!(jaas::parse(text).is_none(), "{text}");
    }
}
