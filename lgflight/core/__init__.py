"""Shared record types and utilities. Imports no other lgflight package."""
