from tests.support.json_schemas import generated


def test_the_committed_schemas_describe_the_stored_formats():
    stale = [path.name for path, content in generated() if path.read_bytes() != content]
    assert not stale, "run `make schemas`"
