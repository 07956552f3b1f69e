"""The tables. A released migration never changes: add another to the end."""

from headrace.errors import HeadraceError
from headrace.store.database import Database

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
]


async def migrate(database: Database, scripts: list[str] = MIGRATIONS, record: str = "migrations") -> None:
    """Run the scripts that the table `record` does not list yet."""
    await database.transact([(f"CREATE TABLE IF NOT EXISTS {record} (version INTEGER PRIMARY KEY)", ())])
    [(version,)] = await database.fetch(f"SELECT COALESCE(MAX(version), 0) FROM {record}")
    if version > len(scripts):
        raise HeadraceError(
            "newer_data",
            f"The database has format {version}, and this Headrace reads up to {len(scripts)}. Upgrade Headrace.",
        )
    for number, script in enumerate(scripts[version:], version + 1):
        statements = [(sql, ()) for sql in script.format(**database.types).split(";")]
        await database.transact([(f"INSERT INTO {record} VALUES (?)", (number,)), *statements])
