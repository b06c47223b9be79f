"""The log and the read models. Each has one interface and two adapters."""
