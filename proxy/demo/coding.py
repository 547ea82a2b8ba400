"""The scripts of two coding agents: one that fixes its bug, and one that goes round in circles."""

from proxy.demo.props import source, test_report
from proxy.demo.script import Script, Step, Use

INSTRUCTIONS = "You are a careful coding agent. Read before you edit, and run the tests after each change."
TOOLS = {
    "read_file": ["path"],
    "grep": ["pattern"],
    "edit_file": ["path", "old", "new"],
    "bash": ["command"],
}
_TOTALS, _TAX, _CREDITS = "billing/totals.py", "billing/tax.py", "billing/credit_notes.py"
_TESTS = "tests/test_totals.py"
_SUM = "sum(round_cents(line.net * line.tax_rate) for line in lines)"
_BY_RATE = "sum(round_cents(net * rate) for rate, net in net_by_rate(lines).items())"
_NET_BY_RATE = """def net_by_rate(lines: Iterable[Line]) -> dict[Decimal, Decimal]:
    totals: dict[Decimal, Decimal] = defaultdict(Decimal)
    for line in lines:
        totals[line.tax_rate] += line.net
    return totals
"""
_NEW_TEST = """def test_tax_is_rounded_once_for_each_rate():
    lines = [line("3.33", rate="0.19")] * 3 + [line("10.05", rate="0.07")]
    assert invoice_tax(lines) == Decimal("2.60")
"""
_ONE_CENT = f"{_TESTS}::test_tax_is_rounded_once_for_each_rate - assert Decimal('2.59') == Decimal('2.60')"
_REFUND = "tests/test_credit_notes.py::test_full_refund_is_zero - assert Decimal('0.01') == Decimal('0.00')"


def _read(path: str, functions: int, opening: str = "") -> Use:
    return Use("read_file", {"path": path}, source(path, functions, opening))


def _grep(pattern: str, *hits: str) -> Use:
    return Use("grep", {"pattern": pattern}, "\n".join(hits), 20)


def _bash(command: str, output: str, takes_ms: int = 25) -> Use:
    return Use("bash", {"command": command}, output, takes_ms)


def _edit(path: str, old: str, new: str) -> Use:
    receipt = f"Edited {path}: {old.count(chr(10)) + 1} removed, {new.count(chr(10)) + 1} added."
    return Use("edit_file", {"path": path, "old": old, "new": new}, receipt)


def _finding_the_bug() -> list[Step]:
    files = [_CREDITS, "billing/invoice.py", "billing/money.py", "billing/pdf.py", _TAX, _TOTALS]
    return [
        Step("I'll start with the layout.", _bash("git ls-files billing", "\n".join(files))),
        Step("", _grep("def invoice_tax", f"{_TOTALS}:7:def invoice_tax(lines):")),
        Step("", _read(_TOTALS, 16, f"def invoice_tax(lines):\n    return {_SUM}\n")),
        Step("Tax is summed line by line. I'll check the helpers.", _read(_TAX, 12), _read(files[2], 7)),
        Step("", Use("read_file", {"file": files[1]}, "Error: the argument `path` is required.")),
        Step("That argument is called `path`.", _read(files[1], 24)),
        Step("", _bash(f"git log -3 --oneline {_TOTALS}", "8c1f2ab Allow mixed rates\n41d09e7 Use Decimal")),
        Step("", _bash("git show 8c1f2ab", f"- round_cents(net * rate)\n+ {_SUM}"), thinking_tokens=420),
        Step("That commit began to round each line. First, the tests as they are.", _read(_TESTS, 18)),
        Step("", _bash("pytest -q", test_report(212, 6.41), 210)),
        Step("Nothing covers mixed rates. I'll add a failing test.", _edit(_TESTS, "# Rounding", _NEW_TEST)),
        Step("", _bash(f"pytest -q {_TESTS}", test_report(31, 0.84, _ONE_CENT), 80)),
    ]


def _fixing_it() -> list[Step]:
    rule = "Tax is rounded half up, once for each rate on a document. Note every change in CHANGELOG.md."
    missing = f"{_TESTS}::test_single_rate - NameError: name 'net_by_rate' is not defined"
    callers = (f"{_CREDITS}:7:    return -{_SUM}", "billing/pdf.py:88:    cell(round_cents(line.gross))")
    return [
        Step("Reproduced.", _bash("cat CONVENTIONS.md", rule), new_rule=f"Project conventions: {rule}"),
        Step("I'll group by rate, then round.", _edit(_TAX, "# Rates", _NET_BY_RATE), thinking_tokens=950),
        Step("", _edit(_TOTALS, _SUM, _BY_RATE)),
        Step("", _bash(f"pytest -q -x {_TESTS}", test_report(0, 0.31, missing), 60)),
        Step("I left out the import.", _edit(_TOTALS, "import rate_for", "import net_by_rate, rate_for")),
        Step("", _bash(f"pytest -q {_TESTS}", test_report(32, 0.79), 80)),
        Step("Now the whole suite.", _bash("pytest -q", test_report(212, 6.58, _REFUND), 220)),
        Step("A refund no longer cancels its invoice.", _grep(r"round_cents\(line", *callers)),
        Step(
            "",
            _read(_CREDITS, 14, f"def credit_tax(lines):\n    return -{_SUM}\n"),
            _read("billing/pdf.py", 20),
        ),
        Step(
            "Credit notes have a copy of the old sum. The PDF only displays it.",
            _edit(_CREDITS, f"-{_SUM}", "-invoice_tax(lines)"),
            thinking_tokens=610,
        ),
        Step("", _bash("pytest -q tests/test_credit_notes.py", test_report(19, 0.52), 70)),
        Step("", _bash("mypy billing", "Success: no issues found in 6 source files", 130)),
        Step("", _edit("CHANGELOG.md", "## Unreleased", "## Unreleased\n- Round tax once for each rate.")),
        Step("", _bash("pytest -q", test_report(213, 6.37), 210)),
        Step("", _bash("git diff --shortstat", " 5 files changed, 16 insertions(+), 4 deletions(-)")),
        Step(
            "Tax was rounded on each line, so the errors added up. It is now rounded once for each rate, "
            "on invoices and credit notes alike. I added a test for mixed rates, and all 213 tests pass."
        ),
    ]


def healthy() -> Script:
    task = "Invoices with mixed tax rates are off by one cent. Find the cause and fix it."
    return Script(task=task, instructions=INSTRUCTIONS, tools=TOOLS, steps=_finding_the_bug() + _fixing_it())


def stuck() -> Script:
    """No two of its failures are equal: each has another time and another process id."""

    def migrate(attempt: int) -> Use:
        output = (
            f"2026-03-09T14:{10 + attempt}:{attempt * 17 % 60:02}Z applying 0042_orders_status\n"
            f'ERROR: column "status" of relation "orders" already exists (pid {48113 + attempt * 31})\n'
            f"exit code 1 after {1.2 + attempt % 7 / 10:.1f}s"
        )
        return _bash("make migrate", output, 70)

    excuses = ("That may be transient. I'll try again.", "Once more.", "The lock should be gone by now.")
    steps = [
        Step("", _read("migrations/0042_orders_status.py", 9)),
        Step("", _grep("orders.status", "orders/models.py:31:    status = Column(Text)")),
        Step("", _read("orders/models.py", 22)),
        Step("The migration looks right. I'll apply it.", migrate(0)),
        *(Step(excuses[attempt % 3], migrate(attempt)) for attempt in range(1, 40)),
        Step("I could not apply the migration: the column exists already."),
    ]
    task = "Apply the pending database migration and get the orders tests passing."
    return Script(task=task, instructions=INSTRUCTIONS, tools=TOOLS, steps=steps)
