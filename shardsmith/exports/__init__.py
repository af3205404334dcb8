"""Writes a version in the formats that other trainers read."""
