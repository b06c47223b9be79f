"""Protobuf messages. Each *_pb2 module is generated from the .proto file beside it."""
