"""The read models' tables, as numbered migrations. One that was released is never edited.

History is whole after the checkpoint's `base_seq`. Of the versions up to there, only those that
were current at that seq are kept, and the others have been removed as far as `pruned_seq`.
"""

from moorage_store.errors import Unusable

_MIGRATIONS = (
    """
    CREATE TABLE checkpoint (
        seq bigint NOT NULL,
        position bigint NOT NULL,
        command_id text NOT NULL
    );
    INSERT INTO checkpoint VALUES (0, 0, '');

    CREATE TABLE object_versions (
        seq bigint PRIMARY KEY,
        previous bigint NOT NULL,
        kind {name} NOT NULL,
        namespace {name} NOT NULL,
        name {name} NOT NULL,
        uid text NOT NULL,
        node {name} NOT NULL,
        event text NOT NULL,
        time {time} NOT NULL,
        command_id text NOT NULL,
        cause text NOT NULL,
        sender text NOT NULL,
        reason text,
        message text,
        warning boolean NOT NULL,
        body {json} NOT NULL
    );
    CREATE INDEX object_versions_by_name ON object_versions (kind, namespace, name, seq);
    CREATE INDEX object_versions_by_node ON object_versions (node, seq) WHERE event = 'pod-placed';
    CREATE INDEX object_versions_by_command ON object_versions (command_id) WHERE cause = '';
    CREATE INDEX object_versions_noticed ON object_versions (time) WHERE reason IS NOT NULL;

    CREATE TABLE latest_versions (
        kind {name} NOT NULL,
        namespace {name} NOT NULL,
        name {name} NOT NULL,
        node {name} NOT NULL,
        seq bigint NOT NULL,
        PRIMARY KEY (kind, namespace, name)
    );
    CREATE INDEX latest_versions_by_node ON latest_versions (node, kind) WHERE node <> '';

    CREATE VIEW objects AS
    SELECT l.kind, l.namespace, l.name, v.uid, l.node, l.seq, v.time, v.body
    FROM latest_versions l JOIN object_versions v ON v.seq = l.seq;

    CREATE TABLE allocations (
        driver {name} NOT NULL,
        pool {name} NOT NULL,
        device {name} NOT NULL,
        node {name} NOT NULL,
        namespace {name} NOT NULL,
        claim {name} NOT NULL,
        claim_uid text NOT NULL,
        request text NOT NULL,
        admin_access boolean NOT NULL,
        share_id text,
        consumed_capacity {json},
        allocated_seq bigint NOT NULL,
        allocated_at {time} NOT NULL,
        released_seq bigint,
        released_at {time}
    );
    CREATE INDEX allocations_by_claim ON allocations (claim_uid);
    CREATE INDEX allocations_by_device ON allocations (device, pool, allocated_seq);

    CREATE TABLE reservations (
        namespace {name} NOT NULL,
        claim {name} NOT NULL,
        claim_uid text NOT NULL,
        resource text NOT NULL,
        consumer {name} NOT NULL,
        consumer_uid text NOT NULL,
        reserved_seq bigint NOT NULL,
        reserved_at {time} NOT NULL,
        released_seq bigint,
        released_at {time}
    );
    CREATE INDEX reservations_by_claim ON reservations (claim_uid);
    CREATE INDEX reservations_by_consumer ON reservations (namespace, consumer);

    CREATE VIEW pod_devices AS
    SELECT r.namespace, r.consumer AS pod, r.consumer_uid AS pod_uid, r.claim, a.request,
        a.node, a.driver, a.pool, a.device, a.admin_access, a.share_id,
        r.reserved_seq, r.reserved_at, r.released_seq, r.released_at
    FROM reservations r JOIN allocations a ON a.claim_uid = r.claim_uid
        AND a.allocated_seq <= r.reserved_seq
        AND (a.released_seq IS NULL OR a.released_seq > r.reserved_seq)
    WHERE r.resource = 'pods';
    """,
    """
    ALTER TABLE checkpoint ADD COLUMN base_seq bigint NOT NULL DEFAULT 0;
    ALTER TABLE checkpoint ADD COLUMN pruned_seq bigint NOT NULL DEFAULT 0;
    """,
)

VERSION_TABLE = "CREATE TABLE IF NOT EXISTS migrations (version integer PRIMARY KEY)"
VERSION_QUERY = "SELECT coalesce(max(version), 0) FROM migrations"


def migration(version: int, *, name: str, time: str, json: str) -> str:
    """Return the script that updates tables of this version, given the database's column types."""
    if version > len(_MIGRATIONS):
        known = f"this Moorage knows {len(_MIGRATIONS)}"
        raise Unusable(f"the read models are of version {version}, and {known}: upgrade Moorage")
    return "".join(
        script.format(name=name, time=time, json=json)
        + f"INSERT INTO migrations VALUES ({number});"
        for number, script in enumerate(_MIGRATIONS[version:], version + 1)
    )
