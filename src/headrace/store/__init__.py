"""The database: its schema, its queries, and the SQLite and PostgreSQL drivers."""
