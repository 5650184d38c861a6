"""Worker processes for the work whose cost a caller decides. Unlike a thread, a process can be stopped."""
