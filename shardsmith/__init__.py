"""The core of Shardsmith: plain Python that imports neither Beam nor Prefect. Its modules are private."""
