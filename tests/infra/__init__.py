"""Real servers and tools for tests: installed on first use, cached, and bound to loopback."""
