"""Several processes on one project. PostgreSQL is the only truth, and Temporal says who works on what.

Work is divided into lanes, each usually one conversation. A server (`front`) stores a run in its lane and calls the
lane. Temporal gives the lane to a `worker`, which runs an ordinary engine on it, under a lease that fences its commits.
"""
