"""What Shardsmith needs of the operating system: child processes, private folders and the allocator's settings."""
