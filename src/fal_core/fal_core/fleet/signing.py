"""Ed25519 signatures over rounds, actions and releases. Keys are hex strings."""

import dataclasses
import secrets
from typing import Any, TypeVar

import msgpack
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

MessageT = TypeVar("MessageT", bound=Any)  # a dataclass with a `signature` field


def generate_signing_key() -> str:
    """Return a new random private key."""
    return secrets.token_hex(32)


def derive_public_key(private_key: str) -> str:
    """Return the public key of `private_key`."""
    return _load_private_key(private_key).public_key().public_bytes_raw().hex()


def sign_message(message: MessageT, private_key: str) -> MessageT:
    """Return a copy of `message` whose `signature` covers its class name and all its other fields."""
    signature = _load_private_key(private_key).sign(_serialize_payload(message))
    return dataclasses.replace(message, signature=signature)


def is_signed_by(message: Any, public_key: str) -> bool:
    """Return whether the `signature` of `message` is valid under `public_key`."""
    verifier = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key))
    try:
        verifier.verify(message.signature, _serialize_payload(message))
    except InvalidSignature:
        return False
    return True


def _load_private_key(private_key: str) -> Ed25519PrivateKey:
    return Ed25519PrivateKey.from_private_bytes(bytes.fromhex(private_key))


def _serialize_payload(message: Any) -> bytes:
    # The class name prevents a signature on one message type from being valid for another.
    values = [
        getattr(message, field.name) for field in dataclasses.fields(message) if field.name != "signature"
    ]
    return msgpack.packb([type(message).__name__, *values])
