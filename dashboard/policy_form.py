"""A policy as form fields, and a posted form as changes. The fields follow the policy's schema."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from msgspec import inspect as types

from dashboard.wording import label
from loop_guard.config.convert import NO_LIMIT, plain, shape_of
from loop_guard.config.edit import as_typed
from loop_guard.config.file import DEFAULTS, TOTAL, ConfigError, PolicyFile, Setting
from loop_guard.config.schema import Policy, ToolPolicy, Total

NEW_RULE = "new"
_WAS = "was:"

# A key that is not listed here still gets a field, under "Other".
_SECTIONS: dict[str, dict[str, tuple[str, str]]] = {
    "Money": {
        "run_budget_usd": ("Per run", "USD"),
        "hourly_budget_usd": ("Per hour", "USD"),
        "daily_budget_usd": ("Per day", "USD"),
        "monthly_budget_usd": ("Per month", "USD"),
    },
    "Length of a run": {
        "max_steps": ("Steps, sub-agents included", ""),
        "max_turn_steps": ("Steps since a person spoke", ""),
        "max_run_tokens": ("Tokens", ""),
        "max_run_seconds": ("Time", "seconds"),
    },
    "Stuck runs": {
        "no_progress": ("When there is no progress", ""),
        "no_progress_rule": ("How progress is judged", ""),
        "max_tool_failures": ("Failures of one tool in a row", ""),
    },
    "Sizes": {
        "max_tool_result_chars": ("Cut tool results at", "characters"),
        "oversized_result_chars": ("Report tool results from", "characters"),
        "max_output_tokens": ("Output of one call", "tokens"),
        "max_response_bytes": ("Size of one reply", "bytes"),
    },
    "Other": {
        "mode": ("Mode", ""),
        "capture": ("Content to keep", ""),
        "sample_rate": ("Share of runs in the sample", ""),
        "timezone": ("Time zone of budgets", ""),
        "approval_timeout_seconds": ("Wait for approval", "seconds"),
        "allowed_models": ("Allowed models", ""),
        "allow_unmetered": ("Unpriced paths to allow", ""),
    },
}


@dataclass
class Draft:
    """What a person has typed so far. The error under the empty key belongs to no field."""

    version: str
    changes: dict[str, str] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    conflict: bool = False


@dataclass(kw_only=True)
class FormField:
    key: str
    title: str
    unit: str
    saved: str
    value: str
    inherited: str
    choices: list[str]
    error: str


@dataclass(kw_only=True)
class PolicyForm:
    sections: dict[str, list[FormField]]
    rules: dict[str, list[FormField]]
    """By tool name or glob. The row under the empty name adds a rule."""


def read_draft(posted: Mapping[str, str]) -> Draft:
    """Only what the person changed is a change, so that nothing else in the file is rewritten."""
    draft = Draft(posted.get("version", ""))
    pattern = posted.get(f"{NEW_RULE}.pattern", "").strip()
    for name, was in posted.items():
        key = name.removeprefix(_WAS)
        if key == name or (value := posted.get(key, was).strip()) == was:
            continue
        if key.startswith(f"{NEW_RULE}.") and pattern:
            key = f"tools.{pattern}.{key.removeprefix(f'{NEW_RULE}.')}"
        draft.changes[key] = value
    return draft


def check(draft: Draft, file: PolicyFile, project: str) -> None:
    """The parser stops at its first error, so each is set aside in turn to find them all."""
    if not draft.changes:
        draft.errors[""] = "Nothing was changed."
    for key in draft.changes:
        if key.startswith(f"{NEW_RULE}."):
            draft.errors[key] = "Name the tool too."
    while rest := {key: value for key, value in draft.changes.items() if key not in draft.errors}:
        try:
            file.preview(project, rest)
            return
        except ConfigError as error:
            key = next((key for key in rest if f"{key}.".startswith(f"{error.key}.")), "")
            draft.errors[key] = error.problem[:1].upper() + error.problem[1:] if key else str(error)
            if not key:
                return


def build(file: PolicyFile, project: str, draft: Draft) -> PolicyForm:
    settings = file.sources(project)
    own = {DEFAULTS: "defaults", TOTAL: "total"}.get(project, "project")
    fallback = file.sources(DEFAULTS) if own == "project" else {}

    def make(key: str, shape: types.Field, title: str, unit: str = "") -> FormField:
        setting = settings.get(key)
        saved = _text(setting.value, shape.type) if setting and setting.origin == own else ""
        beneath = fallback.get(key, Setting(shape.default, "built in")).value
        return FormField(
            key=key,
            title=title,
            unit=unit,
            saved=saved,
            value=draft.changes.get(key, saved),
            inherited="" if beneath is None or beneath == () == shape.default else _text(beneath, shape.type),
            choices=_choices(plain(shape.type)),
            error=draft.errors.get(key, ""),
        )

    shapes = _fields(Total if project == TOTAL else Policy)
    shapes.pop("tools", None)
    sections = {
        name: [make(key, shapes.pop(key), *words) for key, words in keys.items() if key in shapes]
        for name, keys in _SECTIONS.items()
    }
    sections["Other"] += [make(key, shape, label(key)) for key, shape in shapes.items()]
    ruled = (key[6:].rpartition(".")[0] for key in (*settings, *draft.changes) if key.startswith("tools."))
    rules = {
        pattern: [
            make(f"tools.{pattern}.{key}" if pattern else f"{NEW_RULE}.{key}", shape, key)
            for key, shape in _fields(ToolPolicy).items()
        ]
        for pattern in (() if project == TOTAL else (*ruled, ""))
    }
    return PolicyForm(sections={name: fields for name, fields in sections.items() if fields}, rules=rules)


def _fields(struct: type) -> dict[str, types.Field]:
    shape = shape_of(struct)
    assert isinstance(shape, types.StructType)
    return {member.name: member for member in shape.fields}


def _choices(shape: types.Type) -> list[str]:
    if isinstance(shape, types.LiteralType):
        return [str(value) for value in shape.values]
    return ["true", "false"] if isinstance(shape, types.BoolType) else []


def _text(value: Any, shape: types.Type) -> str:
    match value:
        case None:
            return NO_LIMIT
        case bool():
            return str(value).lower()
        case float():
            return f"{value:.15g}"
        case tuple():
            return as_typed(value, shape)
    return str(value)
