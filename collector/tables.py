"""Which table holds which record. Columns are the record's fields, after `seq`, the order of writing."""

from msgspec import Struct
from msgspec import inspect as types

from loop_guard import records

TABLES: dict[type[records.Fact], str] = {
    records.RunOpened: "openings",
    records.AgentStarted: "agents",
    records.ModelSpan: "model_spans",
    records.ToolSpan: "tool_spans",
    records.Content: "contents",
    records.Edit: "edits",
    records.Event: "events",
    records.Finding: "findings",
    records.Audit: "audits",
}

_SCALARS: dict[type[types.Type], str] = {
    types.StrType: "VARCHAR",
    types.LiteralType: "VARCHAR",
    types.IntType: "BIGINT",
    types.FloatType: "DOUBLE",
    types.BoolType: "BOOLEAN",
    types.BytesType: "BLOB",
}


def column_types(struct: type[Struct]) -> dict[str, str]:
    info = types.type_info(struct)
    assert isinstance(info, types.StructType)
    return {field.name: _sql_type(field.type) for field in info.fields}


def column_list(struct: type[Struct]) -> str:
    return ", ".join(f'"{name}" {sql_type}' for name, sql_type in column_types(struct).items())


def _sql_type(kind: types.Type) -> str:
    match kind:
        case types.UnionType():
            return _sql_type(kind.types[0])
        case types.VarTupleType() | types.ListType():
            return f"{_sql_type(kind.item_type)}[]"
        case types.StructType():
            return f"STRUCT({column_list(kind.cls)})"
    return _SCALARS[type(kind)]
