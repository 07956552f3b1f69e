"""Work on stored data outside any run: upgrades, backups, retention, statistics, export and erasure."""
