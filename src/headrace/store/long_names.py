"""Shortens long names of shared state.

A name may be an MQTT topic, and PostgreSQL indexes only 2,700 bytes.
"""

import hashlib

from headrace.common.values import pack, unpack
from headrace.store.rows import Deletion, StateRow
from headrace.store.tables import Row

_LONGEST = 256


def shortened(row: Row) -> Row:
    if isinstance(row, StateRow) and len(row.name) > _LONGEST:
        return StateRow(row.scope, _hashed_name(row.name), pack((row.name, row.value)))
    return row


def shortened_deletion(deletion: Deletion) -> Deletion:
    table, key = deletion
    return (
        (table, (key[0], _hashed_name(key[1]))) if table is StateRow and len(key[-1]) > _LONGEST else deletion
    )


def restored(row: StateRow) -> StateRow:
    return StateRow(row.scope, *unpack(row.value)) if len(row.name) > _LONGEST else row


def _hashed_name(name: str) -> str:
    """A prefix and a hash.

    It is longer than `_LONGEST`, so it cannot equal a name that is stored unchanged.
    """
    return name[:_LONGEST] + hashlib.sha256(name.encode()).hexdigest()
