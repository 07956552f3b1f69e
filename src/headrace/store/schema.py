"""The tables. A released migration never changes: add another to the end."""

from importlib import import_module

from headrace.common.errors import HeadraceError
from headrace.store.database import Database


def declared_in(module: str) -> str:
    """The `MIGRATION` of a module in this package. Importing it here makes its `@table` known to every process."""
    return str(import_module(f"{__package__}.{module}").MIGRATION)


MIGRATIONS = [
    """
    CREATE TABLE runs (
        id {id}, flow TEXT NOT NULL, trigger TEXT NOT NULL, session TEXT NOT NULL, kept {integer} NOT NULL,
        status TEXT NOT NULL, version {integer} NOT NULL, updated {real} NOT NULL, wake_at {real},
        tokens {integer} NOT NULL, cost {real} NOT NULL, state {blob} NOT NULL
    );
    CREATE INDEX runs_by_flow ON runs (flow, id);
    CREATE INDEX runs_by_status ON runs (status, id) WHERE status <> 'completed';
    CREATE INDEX runs_by_session ON runs (session, id) WHERE kept = 1;
    CREATE TABLE logs (
        run {integer} NOT NULL, position {integer} NOT NULL, entries {blob} NOT NULL, PRIMARY KEY (run, position)
    );
    CREATE TABLE conversations (
        flow TEXT NOT NULL, kind TEXT NOT NULL, id TEXT NOT NULL, updated {real} NOT NULL,
        turns {integer} NOT NULL, waiting TEXT, state {blob} NOT NULL, PRIMARY KEY (flow, kind, id)
    );
    CREATE INDEX conversations_by_id ON conversations (id);
    CREATE INDEX conversations_by_time ON conversations (updated);
    CREATE TABLE turns (
        flow TEXT NOT NULL, kind TEXT NOT NULL, id TEXT NOT NULL, number {integer} NOT NULL,
        messages {blob} NOT NULL, PRIMARY KEY (flow, kind, id, number)
    );
    CREATE TABLE state (scope TEXT NOT NULL, name TEXT NOT NULL, value {blob} NOT NULL, PRIMARY KEY (scope, name));
    CREATE TABLE once (
        effect TEXT NOT NULL, name TEXT NOT NULL, run {integer} NOT NULL, result {blob}, PRIMARY KEY (effect, name)
    );
    CREATE TABLE claims (name TEXT PRIMARY KEY, run {integer} NOT NULL);
    CREATE INDEX claims_by_run ON claims (run);
    CREATE TABLE approvals (
        id {id}, run {integer} NOT NULL, effect TEXT NOT NULL, flow TEXT NOT NULL, node TEXT NOT NULL,
        status TEXT NOT NULL, expires_at {real}, decided_at {real}, details {blob} NOT NULL
    );
    CREATE INDEX approvals_by_status ON approvals (status, id);
    CREATE TABLE files (
        run {integer} NOT NULL, id TEXT NOT NULL, name TEXT NOT NULL, media_type TEXT NOT NULL,
        content {blob} NOT NULL, PRIMARY KEY (run, id)
    );
    CREATE TABLE versions (id {id}, deployed {integer} NOT NULL, files {blob} NOT NULL);
    CREATE TABLE sources (digest TEXT PRIMARY KEY, text TEXT NOT NULL)
    """,
    """
    DROP INDEX runs_by_status;
    CREATE INDEX runs_by_status ON runs (status, id, flow, tokens, cost) WHERE status <> 'completed'
    """,
    # `operations/upgrade.py` fills the columns that SQL alone cannot.
    """
    ALTER TABLE runs ADD COLUMN unpriced {integer} NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN has_ended {integer} NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN place {integer};
    ALTER TABLE runs ADD COLUMN flow_identity TEXT NOT NULL DEFAULT '';
    ALTER TABLE runs ADD COLUMN customer TEXT;
    ALTER TABLE runs ADD COLUMN verified_customer TEXT;
    ALTER TABLE runs ADD COLUMN history TEXT;
    CREATE INDEX runs_by_customer ON runs (customer, id) WHERE customer IS NOT NULL;
    CREATE INDEX runs_by_history ON runs (history) WHERE history <> customer;

    CREATE TABLE owned_conversations (
        customer TEXT NOT NULL, flow TEXT NOT NULL, kind TEXT NOT NULL, id TEXT NOT NULL, updated {real} NOT NULL,
        turns {integer} NOT NULL, waiting TEXT, state {blob} NOT NULL, PRIMARY KEY (customer, flow, kind, id)
    );
    INSERT INTO owned_conversations SELECT id, flow, kind, id, updated, turns, waiting, state FROM conversations;
    DROP TABLE conversations;
    ALTER TABLE owned_conversations RENAME TO conversations;
    CREATE INDEX conversations_by_id ON conversations (id);
    CREATE INDEX conversations_by_time ON conversations (updated);

    CREATE TABLE owned_turns (
        customer TEXT NOT NULL, flow TEXT NOT NULL, kind TEXT NOT NULL, id TEXT NOT NULL,
        number {integer} NOT NULL, author TEXT, messages {blob} NOT NULL,
        PRIMARY KEY (customer, flow, kind, id, number)
    );
    INSERT INTO owned_turns SELECT id, flow, kind, id, number, NULL, messages FROM turns;
    DROP TABLE turns;
    ALTER TABLE owned_turns RENAME TO turns;
    CREATE INDEX turns_by_author ON turns (author) WHERE author IS NOT NULL;

    ALTER TABLE once RENAME COLUMN name TO digest;
    UPDATE once SET digest = 'plain:' || digest;
    ALTER TABLE once ADD COLUMN customer TEXT;
    CREATE INDEX once_by_run ON once (run);
    CREATE INDEX once_by_customer ON once (customer) WHERE customer IS NOT NULL;
    ALTER TABLE approvals ADD COLUMN customer TEXT;
    CREATE INDEX approvals_by_run ON approvals (run);
    CREATE INDEX approvals_by_customer ON approvals (customer) WHERE customer IS NOT NULL;
    ALTER TABLE files ADD COLUMN customer TEXT;
    CREATE INDEX files_by_customer ON files (customer) WHERE customer IS NOT NULL;
    ALTER TABLE versions ADD COLUMN identities {blob}
    """,
    declared_in("chats"),
    declared_in("knowledge"),
    declared_in("memories"),
    """
    ALTER TABLE runs ADD COLUMN cached {integer} NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN saved {real} NOT NULL DEFAULT 0
    """,
]


async def migrate(database: Database, scripts: list[str] = MIGRATIONS, record: str = "migrations") -> None:
    """Run the scripts that the table `record` does not list yet."""
    await database.transact([(f"CREATE TABLE IF NOT EXISTS {record} (version INTEGER PRIMARY KEY)", ())])
    version = await stored_format(database, scripts, record)
    for number, script in enumerate(scripts[version:], version + 1):
        statements = [(sql, ()) for sql in script.format(**database.types).split(";")]
        await database.transact([(f"INSERT INTO {record} VALUES (?)", (number,)), *statements])


async def stored_format(
    database: Database, scripts: list[str] = MIGRATIONS, record: str = "migrations"
) -> int:
    """How many of the scripts have run. It fails if a newer Headrace has run more."""
    [(version,)] = await database.fetch(f"SELECT COALESCE(MAX(version), 0) FROM {record}")
    if version > len(scripts):
        raise HeadraceError(
            "newer_data",
            f"The database has format {version}, and this Headrace reads up to {len(scripts)}. Upgrade Headrace.",
        )
    return int(version)
