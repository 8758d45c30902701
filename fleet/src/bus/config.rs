//! A user's Zenoh configuration.
//!
//! It can hold keys and passwords, and the parsers' errors quote it, so only the place of a fault is passed on.

use std::path::PathBuf;

use super::BusError;

#[derive(Clone, Default)]
pub struct ZenohConfig(pub(super) zenoh::Config);

impl ZenohConfig {
    /// The setting and the file of the certificate, and of the key, for listening and for connecting.
    pub fn identities(&self) -> impl Iterator<Item = [(String, PathBuf); 2]> {
        let file = |name: String| {
            let path = serde_json::from_str(&self.0.get_json(&format!("transport/link/tls/{name}")).ok()?).ok()?;
            Some((name, path))
        };
        let pair = move |side| Some([file(format!("{side}_certificate"))?, file(format!("{side}_private_key"))?]);
        ["listen", "connect"].into_iter().filter_map(pair)
    }

    pub fn from_json5(text: &str) -> Result<ZenohConfig, BusError> {
        zenoh::Config::from_json5(text).map(ZenohConfig).map_err(|error| {
            let message = error.to_string();
            refusal("JSON5 or YAML", &message, between(&message, "--> ", ':').and_then(|line| line.parse().ok()))
        })
    }

    /// Through `zenoh-config`, since `zenoh` either skips the validation or needs a file with no byte-order mark.
    pub fn from_yaml(text: &str) -> Result<ZenohConfig, BusError> {
        // An empty secret would otherwise give the defaults, which have no TLS and no access control.
        if serde_yaml::from_str(text).is_ok_and(|value: serde_yaml::Value| value.is_null()) {
            return Err(BusError("not a Zenoh configuration in YAML: it is empty".into()));
        }
        match zenoh_config::Config::from_deserializer(serde_yaml::Deserializer::from_str(text)) {
            Ok(config) => Ok(ZenohConfig(config.into())),
            Err(Ok(_invalid)) => Err(refusal("YAML", "", None)),
            Err(Err(error)) => Err(refusal("YAML", &error.to_string(), error.location().map(|place| place.line()))),
        }
    }
}

fn refusal(format: &str, message: &str, line: Option<usize>) -> BusError {
    let place = match (between(message, "unknown field `", '`'), line) {
        (Some(field), _) => format!("it has the unknown field {field:?}"),
        (None, Some(line)) => format!("see line {line}"),
        (None, None) => "a value is wrong".to_owned(),
    };
    BusError(format!("not a Zenoh configuration in {format}: {place}"))
}

fn between<'a>(text: &'a str, start: &str, end: char) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}

#[cfg(test)]
mod tests {
    use super::ZenohConfig;

    #[test]
    fn yaml_and_json5_give_the_same_configuration() {
        let yaml = ZenohConfig::from_yaml("namespace: acme\r\nconnect:\r\n  endpoints: [tcp/a:1]\r\n").unwrap();
        let json5 = ZenohConfig::from_json5("{namespace: 'acme', connect: {endpoints: ['tcp/a:1']}}").unwrap();
        assert_eq!(yaml.0.get_json("namespace").unwrap(), "\"acme\"");
        assert_eq!(yaml.0.to_string(), json5.0.to_string());
    }

    #[test]
    fn an_empty_file_is_refused() {
        for text in ["", " \r\n", "# nothing\n", "---\n"] {
            assert!(ZenohConfig::from_yaml(text).is_err() && ZenohConfig::from_json5(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_fault_is_placed_and_never_quoted() {
        for (text, expected) in [
            ("{transport: {auth: {usrpwd: {pasword: 'secret'}}}}", "unknown field \"pasword\""),
            ("{\nnamespace: 'secret' oops}", "see line 2"),
            ("{\nmode: 'secret'}", "not a Zenoh configuration"),
            // Only Zenoh's validation finds that this password has no user.
            ("{transport: {auth: {usrpwd: {password: 'secret'}}}}", "a value is wrong"),
        ] {
            for parse in [ZenohConfig::from_json5, ZenohConfig::from_yaml] {
                let error = parse(text).err().unwrap().to_string();
                assert!(error.contains(expected) && !error.contains("secret"), "{error}");
            }
        }
    }
}
