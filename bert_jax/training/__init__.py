"""The one set-up and the one loop of every run, with its step, optimizer, logs and workdir."""
