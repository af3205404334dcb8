"""The order of a build's stages, their retries, and the Prefect flow that tracks them."""
