"""Sizes past which input is refused. docs/limits.md explains each."""

MIB = 1024 * 1024

BODY_BYTES = 16 * MIB
RESPONSE_BYTES = 16 * MIB
FILE_BYTES = 8 * MIB
DOCUMENT_BYTES = 128 * MIB
DOCUMENT_PASSAGES = 100_000
"""A small file can give much text, if it is compressed or repeats long column names."""
DOCUMENT_SECONDS = 300
READER_BYTES = 4096 * MIB
INDEXING_NICENESS = 5
"""Live traffic goes first. With more, a busy machine would hardly index, and a run may be waiting for that."""
SOURCE_BYTES = 1000
QUERY_LENGTH = 2000
EXAMPLES = 5000
EXAMPLE_LENGTH = 1000
NESTING = 100
KEY_LENGTH = 256
STEPS = 1000
SESSION_QUEUE = 1000
ACTIVE_RUNS = 20_000
SCRIPT_SECONDS = 1
QUICK_SCRIPT_SECONDS = 0.02
"""How long a script may block the event loop, and so all other runs."""
SCRIPT_BYTES = 128 * MIB
REPLY_SECONDS = 50
"""Proxies and load balancers commonly give up after 60."""
RECOVERIES = 5
BRANCH_DEPTH = 20
