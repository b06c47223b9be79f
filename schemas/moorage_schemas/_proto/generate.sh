#!/bin/sh
# Regenerates NAME_pb2.py and NAME_pb2.pyi for each NAME given. Run it from a virtualenv of its own:
#   pip install grpcio-tools==1.73.0 mypy-protobuf==5.1.0 ruff
# That protoc is the oldest that we support: generated code refuses an older protobuf runtime.
set -eu
cd "$(dirname "$0")/../.."
for name in "$@"; do
    stem=moorage_schemas/_proto/$name
    python -m grpc_tools.protoc -I. --python_out=. --mypy_out=quiet:. "$stem.proto"
    for file in "${stem}_pb2.py" "${stem}_pb2.pyi"; do
        { echo "# ruff: noqa"; cat "$file"; } > "$file.new"
        mv "$file.new" "$file"
        ruff format --quiet --no-cache "$file"
    done
done
