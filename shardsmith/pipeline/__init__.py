"""Private. The steps of a build, as plain functions. `beam_jobs/build.py` connects them."""
