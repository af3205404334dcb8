"""The `shardsmith` command, which parses arguments and prints results."""
