"""Readers of users' tables and times."""
