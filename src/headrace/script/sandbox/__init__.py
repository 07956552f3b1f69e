"""Runs the scripts of function nodes, with the facilities that Node-RED gives them."""
