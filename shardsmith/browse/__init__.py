"""`shardsmith browse`: a read-only web app on one output."""
