"""Several processes on one project. PostgreSQL holds all data, and Temporal decides which worker does what.

Work is divided into partitions, each usually one conversation. A server (`client`) stores a run in its
partition and signals it. Temporal gives the partition to a `worker`, which runs an ordinary engine on it
under a lease. A commit succeeds only while that lease is held.

The database, Temporal and the bus use older names, which cannot change: "lane" is a partition, "owner" is the
singleton partition, "call" is a signal, "order" is an operator's command, and "hold" is a distributed lock.
"""
