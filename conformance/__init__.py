"""Checks Headrace against the systems whose flows it imports."""
