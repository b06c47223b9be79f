"""Seeded load on replicated services and three brokers, while all of them are made to fail."""
