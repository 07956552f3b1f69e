"""Several processes on one project. PostgreSQL holds all data, and Temporal decides which worker does what.

Work is divided into partitions, each usually one conversation. A server (`client`) stores a run in its partition and
signals it. Temporal gives the partition to a `worker`, which runs an ordinary engine on it under a lease. A commit
succeeds only while that lease is held.

The database and Temporal know a partition as a "lane", and the singleton partition as "owner".
"""
