use crate::Location;

#[test]
fn every_form_parses_and_prints() {
    for (text, printed) in [
        ("./sakia-data", "./sakia-data"),
        ("/data/a:b", "/data/a:b"),
        ("file:///var/lib/my%20data", "/var/lib/my data"),
        ("s3://logs", "s3://logs"),
        ("s3://logs/", "s3://logs"),
        ("S3://logs/a/b/", "s3://logs/a/b"),
        ("memory://", "memory://"),
    ] {
        let location: Location = text.parse().unwrap();
        assert_eq!(location.to_string(), printed);
        assert_eq!(printed.parse(), Ok(location));
    }
}

#[test]
fn a_mistyped_address_does_not_become_a_directory() {
    for (text, cause) in [
        ("", "empty"),
        (" s3://logs", "space"),
        ("gs://logs", "gs:// is not supported"),
        ("s3:/logs", "lacks"),
        ("s3://", "bucket name"),
        ("s3://localhost:9000/logs", "AWS_ENDPOINT_URL"),
        ("http://localhost:9000/logs", "AWS_ENDPOINT_URL"),
        ("s3://logs/a/../b", "prefix"),
        ("file://data", "absolute"),
        ("memory://x", "no name"),
        ("~/data", "full path"),
    ] {
        let error = text.parse::<Location>().unwrap_err();
        assert!(error.contains(cause), "{text}: {error}");
    }
}
