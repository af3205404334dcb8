"""`shardsmith browse`: a web app on one output. It writes nothing but corrections."""
