"""Private. The steps of the build job, as plain functions."""
