"""Logins, users and ACLs as raw requests, and a broker that demands them."""

import hashlib
import os
import re
import ssl
from collections.abc import Iterator
from enum import IntEnum
from typing import Any, Self

from kafka.net.sasl.scram import ScramClient

from harness.broker import Broker
from harness.client import Client
from harness.net import HOST

ADMIN, ADMIN_PASSWORD = "admin", "the superuser's pässword"

#: Kafka's numbers.
OPERATIONS = {
    name: number
    for number, name in enumerate(
        ["Any", "All", "Read", "Write", "Create", "Delete", "Alter", "Describe", "ClusterAction", "DescribeConfigs"], 1
    )
} | {"AlterConfigs": 11, "IdempotentWrite": 12, "CreateTokens": 13, "DescribeTokens": 14}
RESOURCES = {"Topic": 2, "Group": 3, "Cluster": 4, "TransactionalId": 5, "DelegationToken": 6, "User": 7}
ANY, MATCH, LITERAL, PREFIXED = 1, 2, 3, 4
DENY, ALLOW = 2, 3


class Refused(IntEnum):
    TOPIC = 29
    GROUP = 30
    CLUSTER = 31
    UNSUPPORTED_SASL_MECHANISM = 33
    ILLEGAL_SASL_STATE = 34
    TRANSACTIONAL_ID = 53
    SECURITY_DISABLED = 54
    LOGIN = 58
    TOKENS_DISABLED = 61
    TOKEN_NOT_FOUND = 62
    TOKEN_OWNER_MISMATCH = 63
    TOKEN_REQUEST_NOT_ALLOWED = 64
    TOKEN = 65
    TOKEN_EXPIRED = 66
    INVALID_PRINCIPAL_TYPE = 67
    RESOURCE_NOT_FOUND = 91
    DUPLICATE_RESOURCE = 92
    UNACCEPTABLE_CREDENTIAL = 93


def secured(broker: Broker) -> Broker:
    """Gives a broker that is not started yet a superuser, and SASL unless it has another `auth`."""
    broker.settings = {"auth": "sasl", "superuser": ADMIN, **broker.settings}
    broker.environment["SAKIA_SUPERUSER_PASSWORD"] = ADMIN_PASSWORD
    return broker


def address_of(broker: Broker, listener: str) -> str:
    (address,) = re.findall(rf"^kafka {listener}: (\S+)$", broker.stdout, re.MULTILINE)
    return str(address)


def password_of(user: str) -> str:
    return ADMIN_PASSWORD if user == ADMIN else f"password of {user}"


def acl(user: str, grant: str, **fields: Any) -> dict[str, Any]:
    """`grant` is like "Read Topic orders", "Read Topic orders-*" for a prefix, or "Alter Cluster"."""
    operation, resource, name = [*grant.split(), "kafka-cluster"][:3]
    prefixed = len(name) > 1 and name.endswith("*")
    return {
        "resource_type": RESOURCES[resource],
        "resource_name": name[:-1] if prefixed else name,
        "resource_pattern_type": PREFIXED if prefixed else LITERAL,
        "principal": f"User:{user}",
        "host": "*",
        "operation": OPERATIONS[operation],
        "permission_type": ALLOW,
        **fields,
    }


def acl_filter(**fields: Any) -> dict[str, Any]:
    """Matches every ACL, but for `fields`."""
    anything = dict.fromkeys(["resource_type_filter", "pattern_type_filter", "operation", "permission_type"], ANY)
    return {**anything, **dict.fromkeys(["resource_name_filter", "principal_filter", "host_filter"]), **fields}


def credential(user: str, password: str, mechanism: int = 1, **fields: Any) -> dict[str, Any]:
    salt = os.urandom(16)
    salted = hashlib.pbkdf2_hmac("sha512" if mechanism == 2 else "sha256", password.encode(), salt, 4096)
    return {"name": user, "mechanism": mechanism, "iterations": 4096, "salt": salt, "salted_password": salted, **fields}


def errors_in(response: Any) -> set[int]:
    """Every error code but 0, at any depth."""

    def walk(value: Any) -> Iterator[int]:
        for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
            if name in ("error_code", "partition_error_code", "acknowledge_error_code"):
                yield inner
            elif isinstance(inner, dict | list):
                yield from walk(inner)

    return set(walk(response.to_dict())) - {0}


class Session(Client):
    """A raw connection that can use TLS and log in."""

    def __init__(self, address: str, tls: ssl.SSLContext | None = None) -> None:
        super().__init__(address, "harness")
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname=HOST)

    def handshake(self, mechanism: str, version: int = 1) -> Any:
        return self.call("SaslHandshake", version, mechanism=mechanism)

    def say(self, message: bytes, version: int = 2) -> Any:
        return self.call("SaslAuthenticate", version, auth_bytes=message)

    def try_login(self, user: str, secret: str | None = None, mechanism: str = "PLAIN") -> Any:
        """The last response of the exchange. `secret` is a password or a token."""
        secret = password_of(user) if secret is None else secret
        if (shaken := self.handshake(mechanism)).error_code:
            return shaken
        if mechanism == "PLAIN":
            return self.say(f"\0{user}\0{secret}".encode())
        if mechanism == "OAUTHBEARER":
            return self.say(f"n,,\x01auth=Bearer {secret}\x01\x01".encode())
        # kafka-python leaves the escaping of the name to its caller.
        scram = ScramClient(user.replace("=", "=3D").replace(",", "=2C"), secret, mechanism)
        return self.exchange(scram, scram.first_message())

    def exchange(self, scram: ScramClient, first: bytes) -> Any:
        if (challenge := self.say(first)).error_code:
            return challenge
        scram.process_server_first_message(bytes(challenge.auth_bytes))
        if not (last := self.say(scram.final_message())).error_code:
            scram.process_server_final_message(bytes(last.auth_bytes))
        return last

    def login(self, user: str = ADMIN, secret: str | None = None, mechanism: str = "PLAIN") -> Self:
        answer = self.try_login(user, secret, mechanism)
        assert answer.error_code == 0, answer
        return self

    def add_user(self, user: str, *grants: str) -> None:
        upsertions = [credential(user, password_of(user), mechanism) for mechanism in (1, 2)]
        assert not errors_in(self.call("AlterUserScramCredentials", 0, upsertions=upsertions))
        self.grant(user, *grants)

    def grant(self, user: str, *grants: str, **fields: Any) -> None:
        assert not errors_in(self.call("CreateAcls", 3, creations=[acl(user, grant, **fields) for grant in grants]))

    def revoke(self, user: str, grant: str) -> None:
        held = acl(user, grant)
        names = {f"{name}_filter": held[name] for name in ("resource_type", "resource_name", "principal")}
        response = self.call("DeleteAcls", 3, filters=[acl_filter(operation=held["operation"], **names)])
        assert not errors_in(response) and response.filter_results[0].matching_acls
