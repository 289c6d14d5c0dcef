"""Random keys. They fold in a purpose and a number, never a chunk or a device."""

import zlib

import jax


def purpose_key(seed: int | jax.Array, purpose: str) -> jax.Array:
    return jax.random.fold_in(jax.random.key(seed), zlib.crc32(purpose.encode()))
