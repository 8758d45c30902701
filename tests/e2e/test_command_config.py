"""The client commands read a `client.properties`, in the Java client's keys and in librdkafka's."""

import json
import subprocess

import pytest
from confluent_kafka.admin import AdminClient

from harness.certificates import Authority, Issuer, SigningKey
from harness.logins import ADMIN, Session, secured
from harness.net import Port
from harness.wait import DEADLINE_S

#: It needs the escapes of both the file and the login module.
PASSWORD = 'pä"ss\\ w;rd'
JAAS = r"""sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \
    username="admin" \
    password="p\u00e4\\"ss\\\\ w;rd";
"""
SECRET = "hunter2"


@pytest.fixture
def authority(need, tmp_path):
    need("openssl")
    return Authority(tmp_path)


@pytest.fixture
def run(sakia, tmp_path):
    def with_file(text, *words, code=0, stdin=b"", **environment):
        (tmp_path / "client.properties").write_bytes(text if isinstance(text, bytes) else text.encode())
        words = (*(words or ("topic", "list")), "--command-config", "client.properties")
        outcome = sakia.run(*words, stdin=stdin, environment=environment)
        assert outcome.code == code, outcome.text
        assert SECRET not in outcome.text and "PRIVATE KEY-" not in outcome.text
        return outcome.text

    return with_file


@pytest.fixture
def sasl_ssl(new_broker, directory, authority):
    own = authority.issue()
    broker = secured(new_broker(directory, tls_cert=own.cert, tls_key=own.key))
    broker.environment["SAKIA_SUPERUSER_PASSWORD"] = PASSWORD
    return broker.start()


@pytest.fixture
def mutual(new_broker, directory, authority):
    own = authority.issue()
    files = {"tls_cert": own.cert, "tls_key": own.key, "tls_client_ca": authority.cert}
    return new_broker(directory, auth="mtls", superuser="CN=root", **files).start()


def java_file(broker, authority):
    return f"""# Made in C:\\users\\kafka
bootstrap.servers : SASL_SSL://{broker.address}, {broker.address}
client.id reporting
security.protocol=SASL_SSL
sasl.mechanism = SCRAM-SHA-512
{JAAS}
ssl.truststore.type=PEM
ssl.truststore.location={authority.cert}
ssl.endpoint.identification.algorithm=https
! Tuning
request.timeout.ms=20000
sasl.login.refresh.window.factor=0.8
"""


def lines(settings):
    return "".join(f"{key}={value}\n" for key, value in settings.items())


def test_every_command_that_connects_takes_the_java_clients_file(sakia, run, sasl_ssl, authority, directory):
    text = java_file(sasl_ssl, authority)
    run(text, "topic", "create", "events")
    run(text, "produce", "events", stdin=b"hello\n")
    assert run(text.replace("\n", "\r\n").encode("utf-16"), "consume", "events") == "hello\n"
    for command in ("group list", "user list", "acl list", "quota list", "history show", "cluster config show"):
        run(text, *command.split())
    run(text, "bench", "--rate", "100kB", "--duration", "200ms", "--warmup", "0s")
    assert "events" in sakia.run("topic", "list", environment={"SAKIA_COMMAND_CONFIG": "client.properties"}).text
    piped = sakia.shell("sakia history set 2h --command-config <(cat client.properties)", {})
    assert piped.code == 0, piped.text

    events = json.loads(sakia.run("audit", "--store", directory.url, "--json").stdout)["events"]
    created = next(each for each in events if each["resource"] == "events")
    assert "reporting" in str(created) and ADMIN in str(created)


def test_flags_and_variables_win_over_the_file(run, sasl_ssl, authority, tmp_path, cleanup):
    nobody = Port()
    cleanup.callback(nobody.close)
    text = java_file(sasl_ssl, authority)
    for wrong, flags, environment in [
        (f"bootstrap.servers={nobody}", ["--bootstrap", sasl_ssl.address], {}),
        (f"bootstrap.servers={nobody}", [], {"SAKIA_BOOTSTRAP": sasl_ssl.address}),
        (f"ssl.truststore.location={Authority(tmp_path).cert}", ["--tls-ca", str(authority.cert)], {}),
        ("security.protocol=SASL_PLAINTEXT", ["--tls"], {}),
        ("sasl.mechanism=GSSAPI", ["--mechanism", "PLAIN"], {}),
        (JAAS.replace("w;rd", SECRET), [], {"SAKIA_PASSWORD": PASSWORD}),
        (JAAS.replace("admin", "other"), ["--username", ADMIN], {"SAKIA_PASSWORD": PASSWORD}),
    ]:
        run(text + wrong, code=1)
        run(text + wrong, "topic", "list", *flags, **environment)
    assert "needs a password" in run(text, "topic", "list", "--username", "other", code=1)


def test_a_file_that_librdkafka_takes_is_taken(run, mutual, authority):
    shown = authority.issue("/CN=root")
    settings = {"metadata.broker.list": mutual.address, "security.protocol": "ssl", "linger.ms": "5"}
    settings |= {"ssl.ca.location": str(authority.cert), "ssl.certificate.location": str(shown.cert)}
    settings |= {"ssl.key.location": str(shown.key), "enable.ssl.certificate.verification": "true"}
    run(lines(settings), "topic", "create", "events")
    assert "events" in AdminClient(settings).list_topics(timeout=DEADLINE_S).topics


def test_a_login_in_librdkafkas_keys_and_a_token_in_a_file(run, new_broker, directory, cleanup, need, tmp_path):
    need("openssl")
    issuer = Issuer(SigningKey(tmp_path))
    cleanup.callback(issuer.close)
    broker = secured(new_broker(directory, **issuer.settings)).start()
    cleanup.enter_context(Session(broker.address)).login().add_user("alice", "Create Topic a")
    common = {"bootstrap.servers": broker.address, "security.protocol": "sasl_plaintext"}
    login = {"sasl.mechanisms": "PLAIN", "sasl.username": "alice", "sasl.password": "password of alice"}
    run(lines(common | login), "topic", "create", "a")
    run(lines(common | login), "topic", "create", "b", code=1)

    (tmp_path / "token").write_text(issuer.token(ADMIN))
    bearer = {"sasl.mechanism": "OAUTHBEARER", "sasl.oauthbearer.token.endpoint.url": f"file://{tmp_path}/token"}
    run(lines(common | bearer), "topic", "create", "b")


def test_pem_stores_are_read_from_files_and_from_the_file_itself(run, mutual, authority, tmp_path):
    shown = authority.issue("/CN=root")
    (tmp_path / "both.pem").write_text(shown.key.read_text() + shown.cert.read_text())
    common = {"bootstrap.servers": mutual.address, "security.protocol": "SSL", "ssl.keystore.type": "PEM"}
    files = {"ssl.truststore.location": authority.cert, "ssl.keystore.location": "both.pem"}
    run(lines(common | files))
    run(lines(common | files | {"ssl.enabled.protocols": "TLSv1.1,TLSv1.2"}))

    java = ("ssl.truststore.certificates", "ssl.keystore.certificate.chain", "ssl.keystore.key")
    librdkafka = ("ssl.ca.pem", "ssl.certificate.pem", "ssl.key.pem")
    # A continuation leaves no line end, and no blank either unless one comes before the backslash.
    for keys, line_end in [(java, " \\\n  "), (java, "\\\n"), (java, "\\n"), (librdkafka, "\\n\\\n")]:
        texts = (path.read_text().strip().replace("\n", line_end) for path in (authority.cert, shown.cert, shown.key))
        run(lines(common | dict(zip(keys, texts, strict=True))))


def test_only_the_hosts_name_goes_unchecked_when_the_file_says_so(run, new_broker, directory, authority, tmp_path):
    signer = ("-CA", authority.cert, "-CAkey", authority.cert.with_suffix(".key"))
    extensions = ("-addext", "basicConstraints=CA:FALSE", "-addext", "subjectAltName=DNS:other.invalid")
    request = (
        "req",
        "-x509",
        "-subj",
        "/CN=other",
        "-newkey",
        "ed25519",
        "-nodes",
        "-keyout",
        "o.key",
        "-out",
        "o.pem",
    )
    subprocess.run(["openssl", *request, *signer, *extensions], cwd=tmp_path, check=True, capture_output=True)
    broker = new_broker(directory, tls_cert=tmp_path / "o.pem", tls_key=tmp_path / "o.key").start()
    text = f"bootstrap.servers={broker.address}\nsecurity.protocol=SSL\nssl.ca.location={authority.cert}\n"
    assert "not valid for name" in run(text, code=1)
    for off in ("", "none"):
        unchecked = f"{text}ssl.endpoint.identification.algorithm={off}\n"
        run(unchecked)
        assert "TLS with" in run(f"{unchecked}ssl.ca.location={Authority(tmp_path).cert}", code=1)


PLAIN = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n"
MODULE = f'{PLAIN}sasl.jaas.config=PlainLoginModule required username="a" password="{SECRET}"'
BEARER = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER\n"


def test_a_security_setting_that_cannot_be_honoured_is_refused_by_name(run, broker):
    for text, said in [
        (f"security.protocol=SASL\\\nsasl.password={SECRET}", "line 2: security.protocol must be"),
        ("security.protocl=SSL", "security.protocl is not supported"),
        ("SECURITY_PROTOCOL=TLS", "security.protocol must be"),
        (f"sasl.password={SECRET}", "sasl.password has no effect without security.protocol"),
        ("ssl.ca.location=ca.pem", "ssl.ca.location has no effect without security.protocol"),
        ("security.protocol=SASL_PLAINTEXT", "sasl.mechanism is not set, which means Kerberos"),
        (f"{PLAIN}sasl.mechanism=AWS_MSK_IAM", "sasl.mechanism is not supported"),
        (MODULE, "sasl.jaas.config must be one module"),
        (f"{MODULE} tokenauth=true;", "delegation tokens"),
        (f"{MODULE};".replace("PlainLogin", "Krb5Login"), "must name PlainLoginModule"),
        (f"{MODULE};\nsasl.client.callback.handler.class=Own", "sasl.client.callback.handler.class is not supported"),
        (f"{PLAIN}sasl.password={SECRET}\\users", "line 4: \\u is not followed"),
        (f"{PLAIN}config.providers=env\nsasl.password=${{env:{SECRET}}}", "sasl.password needs config.providers"),
        (f"{BEARER}sasl.oauthbearer.token.endpoint.url=http://{broker.http_address}", "--oauth-token-file"),
        ("security.protocol=SSL\nssl.cipher.suites=TLS_AES_128_GCM_SHA256", "ssl.cipher.suites is not supported"),
        ("security.protocol=SSL\nssl.crl.location=crl.pem", "ssl.crl.location is not supported"),
        ("security.protocol=SSL\nssl.keystore.type=PKCS11", "ssl.keystore.type is not supported"),
        ("security.protocol=SSL\nssl.enabled.protocols=TLSv1.1", "ssl.enabled.protocols must have"),
        ("security.protocol=SSL\nenable.ssl.certificate.verification=false", "verification cannot be turned off"),
        (f"security.protocol=SSL\nssl.truststore.certificates={SECRET}", "ssl.truststore.certificates"),
    ]:
        assert said in run(f"bootstrap.servers={broker.address}\n{text}", code=1)


def shell(sakia, command):
    outcome = sakia.shell(command, {})
    assert outcome.code == 0, outcome.text


@pytest.mark.parametrize(
    ("command", "password"),
    [
        ("openssl pkcs12 -export -in {cert} -inkey {key} -out own", "ssl.keystore.password"),
        ("cp {cert} own && openssl pkcs8 -topk8 -in {key} >> own", "ssl.key.password"),
    ],
)
def test_a_key_with_a_password_is_read(sakia, run, mutual, authority, command, password):
    shown = authority.issue("/CN=root")
    shell(sakia, command.format(cert=shown.cert, key=shown.key) + f" -passout pass:{SECRET}")
    settings = {"bootstrap.servers": mutual.address, "security.protocol": "SSL"}
    settings |= {"ssl.truststore.location": authority.cert, "ssl.keystore.location": "own"}
    run(lines(settings | {password: SECRET}))
    said = run(lines(settings | {password: SECRET + "x"}), code=1)
    assert "ssl.keystore.location" in said and "password" in said


@pytest.mark.full
@pytest.mark.parametrize("kind", ["PKCS12", "JKS"])
def test_keytools_stores_are_read(sakia, run, mutual, authority, need, kind):
    need("keytool")
    shown = authority.issue("/CN=root")
    own = "other-secret" if kind == "JKS" else SECRET
    store = f"-deststoretype {kind} -storepass {SECRET} -noprompt"
    shell(sakia, f"openssl pkcs12 -export -in {shown.cert} -inkey {shown.key} -passout pass:{SECRET} -out made")
    source = f"-srckeystore made -srcstorepass {SECRET} -srcalias 1"
    shell(sakia, f"keytool -importkeystore {source} -destkeystore key -destkeypass {own} {store}")
    shell(sakia, f"keytool -importcert -file {authority.cert} -keystore trust {store}")
    settings = {"bootstrap.servers": mutual.address, "security.protocol": "SSL", "ssl.key.password": own}
    settings |= {"ssl.truststore.location": "trust", "ssl.truststore.password": SECRET}
    settings |= {"ssl.keystore.location": "key", "ssl.keystore.password": SECRET}
    run(lines(settings))
    for name in ["ssl.truststore.password", "ssl.keystore.password"] + ["ssl.key.password"] * (kind == "JKS"):
        assert "password is wrong" in run(lines(settings | {name: "wrong"}), code=1)
    assert "no private key" in run(lines(settings | {"ssl.keystore.location": "trust"}), code=1)
