from prometheus_client import Counter, Gauge, Histogram

DECISIONS = Histogram(
    "moorage_decision_seconds",
    "Time to make one decision",
    ["action"],
    buckets=(0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3),
)
BAD_INPUTS = Counter(
    "moorage_bad_inputs", "Inputs that could not be read or decided, and were refused", ["fault"]
)
LEADING = Gauge("moorage_leading", "Whether this allocator is the one that writes")
