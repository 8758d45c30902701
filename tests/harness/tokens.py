"""Delegation tokens as raw requests, and a broker that has them."""

import base64
from typing import Any

from kafka.net.sasl.scram import ScramClient

from harness.broker import Broker
from harness.logins import Session, secured

SECRET = "the secret that all the brokers share"


def with_tokens(broker: Broker, secret: str = SECRET) -> Broker:
    broker.environment["SAKIA_DELEGATION_TOKEN_SECRET"] = secret
    return secured(broker)


def users(*names: str) -> list[dict[str, str]]:
    return [{"principal_type": "User", "principal_name": name} for name in names]


def try_create(client: Session, *renewers: str, owner: str | None = None, version: int = 3, **fields: Any) -> Any:
    named = {"owner_principal_type": owner and "User", "owner_principal_name": owner, "renewers": users(*renewers)}
    return client.call("CreateDelegationToken", version, **named | fields)


def create(client: Session, *renewers: str, **fields: Any) -> Any:
    token = try_create(client, *renewers, **fields)
    assert token.error_code == 0, token
    return token


def renew(client: Session, hmac: bytes, period_ms: int = -1, version: int = 2) -> Any:
    return client.call("RenewDelegationToken", version, hmac=hmac, renew_period_ms=period_ms)


def expire(client: Session, hmac: bytes, period_ms: int = -1, version: int = 2) -> Any:
    return client.call("ExpireDelegationToken", version, hmac=hmac, expiry_time_period_ms=period_ms)


def describe(client: Session, owners: list[dict[str, str]] | None = None, version: int = 3) -> Any:
    return client.call("DescribeDelegationToken", version, owners=owners)


def password(hmac: bytes) -> str:
    return base64.b64encode(hmac).decode()


def try_token(client: Session, token_id: str, hmac: bytes, mechanism: str = "SCRAM-SHA-256") -> Any:
    """The last response of a login."""
    assert client.handshake(mechanism).error_code == 0
    scram, extension = ScramClient(token_id, password(hmac), mechanism), b",tokenauth=true"
    first = scram.first_message() + extension
    scram.auth_message += extension
    return client.exchange(scram, first)
