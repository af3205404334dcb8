"""The second stage of a build: every decision that needs the whole dataset, as queries on the examined samples."""
