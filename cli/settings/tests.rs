use clap::{Args, Command, FromArgMatches};
use sakia_state::settings::Overrides;

use super::cluster::differences;
use super::{Flags, Settings, values};

fn resolve(flags: &[&str], variables: &[(&str, &str)], file: impl AsRef<[u8]>) -> Result<Settings, String> {
    let saved = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(saved.path(), file).unwrap();
    let words = ["sakia", "--config", saved.path().to_str().unwrap()].into_iter().chain(flags.iter().copied());
    let matches = Flags::augment_args(Command::new("sakia")).try_get_matches_from(words).map_err(|e| e.to_string())?;
    let environment = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.into());
    let settings = Flags::from_arg_matches(&matches).unwrap().resolve_in(environment).map(|(settings, _)| settings);
    settings.and_then(|settings| settings.check_for_serving().map(|()| settings)).map_err(|error| format!("{error:#}"))
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let partitions = |flags, variables, file| resolve(flags, variables, file).unwrap().default_partitions;
    let variable = "SAKIA_DEFAULT_PARTITIONS";
    let file = "default-partitions = 2";
    let set = [(variable, "3\r")];
    let empty = [(variable, "")];
    assert_eq!(partitions(&[], &[], ""), 1);
    assert_eq!(partitions(&[], &empty, file), 2);
    assert_eq!(partitions(&[], &set, file), 3);
    assert_eq!(partitions(&["--default-partitions", "1"], &set, file), 1);
}

#[test]
fn files_work_as_editors_save_them() {
    let flags = ["--http-listen=[::1]:0", "--auto-create-topics=false", "--put-budget=1000", "--tier-interval=5m"];
    let expected = resolve(&flags, &[], "").unwrap();
    let plain = "http-listen = \"[::1]:0\"\nauto-create-topics = false\nput-budget = 1_000\ntier-interval = '5 Min'\n";
    let marked = format!("\u{feff}{}", plain.replace('\n', "\r\n"));
    for file in [
        plain.into(),
        plain.replace('-', "_").into(),
        plain.replace("http-listen", "httpListen").replace("put-budget", "PUT_BUDGET").into(),
        marked.clone().into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<u8>>(),
    ] {
        assert_eq!(resolve(&[], &[], &file).as_ref(), Ok(&expected), "{file:?}");
    }
}

#[test]
fn a_bad_file_names_the_line_and_the_remedy() {
    for (file, expected) in [
        ("\nlissen = 'a:1'", "line 2: unknown key \"lissen\"; the nearest known one is \"listen\""),
        ("partitions = 3", "\"default-partitions\""),
        ("put_budget = 1\nput-budget = 2", "line 2: put-budget is already set on line 1"),
        ("memory = '31MiB'", "line 1: memory: invalid value \"31MiB\": the broker needs at least 32MiB"),
        ("history = 60", "with its unit"),
        ("put-budget = 0", "unlimited"),
        ("node-ids = 0", "above 0, up to"),
        ("log-format = 'xml'", "one of text, json"),
        ("[broker]\nzone = 'a'", "section"),
        ("zone = 'a'\nstore = s3://logs", "line 2: the setting `store` is not TOML"),
        ("cache-dir = 'cache'", "--cache-size"),
        (
            "\nlog.retension.hours = 1",
            "line 2: unknown key \"log.retension.hours\"; the nearest known one is \"log.retention.hours\"",
        ),
        ("[cluster]\nmax.message.bytes = 1", "\"message.max.bytes\""),
        ("[cluster]\nzone = 'a'", "line 2: zone is a setting of the broker; move it above [cluster]"),
        ("num.partitions = 2\nlog.retention.hours = '1y'", "line 2: invalid value '1y' for log.retention.hours"),
        ("num.partitions = 2\n[cluster]\n'num.partitions' = 3", "line 3: num.partitions is already set on line 1"),
        ("log.cleanup.policy=compact", "the setting `log.cleanup.policy` is not TOML"),
    ] {
        let error = resolve(&[], &[], file).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
    assert!(resolve(&[], &[], b"zone = '\xe9'").unwrap_err().contains("UTF-8"));
    let unmarked: Vec<u8> = "zone = 'a'".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(resolve(&[], &[], unmarked).unwrap_err().contains("UTF-16 without a byte-order mark"));
}

fn pairs(text: &str) -> Overrides {
    text.split(' ').filter_map(|pair| pair.split_once('=')).map(|(key, value)| (key.into(), value.into())).collect()
}

#[test]
fn the_clusters_settings_are_read_in_every_form_that_toml_has() {
    let expected = pairs("log.retention.hours=8760 log.cleanup.policy=compact,delete");
    for file in [
        "log.retention.hours = 8760\nlog-level = 'info'\nlog.cleanup.policy = 'compact,delete'",
        "'log.retention.hours' = '8760'\n\"log.cleanup.policy\" = ['compact', 'delete']",
        "zone = 'a'\n[cluster]\nlog.retention.hours = 8_760\nLOG_CLEANUP_POLICY = 'compact,delete'",
        "[cluster.log]\nretention = { hours = 8760 }\ncleanup.policy = 'compact,delete'",
    ] {
        assert_eq!(resolve(&[], &[], file).unwrap().cluster, expected, "{file}");
    }
    let flags = ["--cluster-setting=log.retention.hours=8760", "--cluster-setting=log.cleanup.policy=compact,delete"];
    assert_eq!(resolve(&flags, &[], "log.retention.hours = 1").unwrap().cluster, expected);
}

#[test]
fn a_difference_from_the_cluster_is_one_of_effect() {
    for (wanted, present, expected) in [
        ("log.retention.hours=2 delete.topic.enable=TRUE", "log.retention.minutes=120 delete.topic.enable=true", None),
        ("", "num.partitions=2", None),
        ("log.retention.hours=2 num.partitions=2", "", Some("log.retention.hours=2 num.partitions=2")),
        ("log.retention.hours=2", "log.retention.minutes=1", Some("log.retention.ms=7200000")),
        ("log.message.format.version=$(id)", "", Some("log.message.format.version='$(id)'")),
    ] {
        assert_eq!(differences(&pairs(wanted), &pairs(present)).as_deref(), expected);
    }
}

#[test]
fn an_ambiguous_unit_is_refused_wherever_it_is_given() {
    let durations = ["1M", "1 M", "1h30M", "1M2d"].map(|text| ("history", "SAKIA_HISTORY", text));
    let sizes = ["512M", "512m", "1 G", "1.5g", "512Mb", "2Gib"].map(|text| ("memory", "SAKIA_MEMORY", text));
    for (name, variable, text) in durations.into_iter().chain(sizes) {
        for refused in [
            resolve(&[&format!("--{name}={text}")], &[], ""),
            resolve(&[], &[(variable, text)], ""),
            resolve(&[], &[], format!("{name} = '{text}'")),
        ] {
            assert!(refused.unwrap_err().contains("ambiguous"), "{text}");
        }
    }
}

#[test]
fn a_unit_with_one_meaning_is_read_in_any_case() {
    for (text, ms) in [("500ms", 500), ("500MS", 500), ("5m", 300_000), ("2H", 7_200_000), ("1h 1MIN", 3_660_000)] {
        assert_eq!(values::duration(text).map(|duration| duration.as_millis()), Ok(ms), "{text}");
    }
    for (texts, bytes) in
        [(["2MiB", "2 mib", "2Mi", "2097152"], 2 << 20), (["2MB", "2mb", "2000kB", "2000000B"], 2_000_000)]
    {
        assert_eq!(texts.map(values::size), [Ok(bytes); 4]);
    }
}

#[test]
fn a_bad_variable_is_named() {
    assert!(resolve(&[], &[("SAKIA_LISTEN", "9092")], "").unwrap_err().starts_with("SAKIA_LISTEN: invalid value"));
}

#[test]
fn a_wildcard_is_never_advertised() {
    for flag in ["--listen", "--advertise", "--peer-listen", "--peer-advertise"] {
        for address in ["0.0.0.0:1", "[::]:1", "0:1"] {
            assert!(resolve(&[flag, address], &[], "").unwrap_err().contains("wildcard"), "{flag} {address}");
        }
    }
    assert!(resolve(&["--listen=0.0.0.0:1", "--advertise=kafka:1", "--http-listen=0.0.0.0:2"], &[], "").is_ok());
}
