"""Thrift structs as trees, with no schema, so that fields we do not know are written back whole."""

from typing import Any, NamedTuple

from thrift.protocol.TCompactProtocol import TCompactProtocol, writeVarint
from thrift.Thrift import TType
from thrift.transport.TTransport import TMemoryBuffer

_SCALARS = {
    TType.BOOL: "Bool",
    TType.BYTE: "Byte",
    TType.I16: "I16",
    TType.I32: "I32",
    TType.I64: "I64",
    TType.DOUBLE: "Double",
    TType.STRING: "Binary",
}


class Typed(NamedTuple):
    type: int
    value: Any
    """For a struct, a `Struct`. For a list, its items' type and the items, as a `Typed`."""


Struct = dict[int, Typed]
"""Each field by its number."""


def parse(data: bytes) -> Struct:
    struct: Struct = _read(TCompactProtocol(TMemoryBuffer(data)), TType.STRUCT)
    return struct


def serialize(struct: Struct) -> bytes:
    buffer = TMemoryBuffer()
    _write(TCompactProtocol(buffer), TType.STRUCT, struct)
    return bytes(buffer.getvalue())


def varint(number: int) -> bytes:
    buffer = TMemoryBuffer()
    writeVarint(buffer, number)
    return bytes(buffer.getvalue())


def _read(protocol: TCompactProtocol, kind: int) -> Any:
    if kind == TType.LIST:
        inner, count = protocol.readListBegin()
        items = [_read(protocol, inner) for _ in range(count)]
        protocol.readListEnd()
        return Typed(inner, items)
    if kind != TType.STRUCT:
        return getattr(protocol, f"read{_SCALARS[kind]}")()
    struct = {}
    protocol.readStructBegin()
    while (field := protocol.readFieldBegin())[1] != TType.STOP:
        _, inner, number = field
        struct[number] = Typed(inner, _read(protocol, inner))
        protocol.readFieldEnd()
    protocol.readStructEnd()
    return struct


def _write(protocol: TCompactProtocol, kind: int, value: Any) -> None:
    if kind == TType.LIST:
        inner, items = value
        protocol.writeListBegin(inner, len(items))
        for item in items:
            _write(protocol, inner, item)
        protocol.writeListEnd()
    elif kind == TType.STRUCT:
        protocol.writeStructBegin("")
        for number, field in sorted(value.items()):
            protocol.writeFieldBegin("", field.type, number)
            _write(protocol, *field)
            protocol.writeFieldEnd()
        protocol.writeFieldStop()
        protocol.writeStructEnd()
    else:
        getattr(protocol, f"write{_SCALARS[kind]}")(value)
