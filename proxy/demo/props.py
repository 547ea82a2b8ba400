"""Made-up tool output: source files, test reports, logs and web pages. The same on every run."""

from random import Random

_NOUNS = ("invoice", "line", "credit", "account", "period", "plan", "refund", "entry", "quote", "payment")
_VERBS = ("load", "check", "split", "apply", "merge", "close", "render", "settle", "find", "convert")
_FIELDS = ("amount", "tax_rate", "currency", "discount", "quantity", "due_date", "region", "balance")
_FUNCTION = '''def {verb}_{noun}({noun}: {kind}, {field}: Decimal | None = None) -> {kind}:
    """{title} one {noun}. Its own {field} applies when none is given."""
    if {noun}.{other} is None:
        raise BillingError(f"{noun} {{{noun}.id}} has no {other}")
    {field} = {noun}.{field} if {field} is None else {field}
    log.debug("{verb} %s with {field}=%s", {noun}.id, {field})
    return replace({noun}, {field}={field}, updated_at=clock.now())
'''
_FACTS = (
    "{subject} acknowledges a write after {n} ms at the median, with three replicas.",
    "A single node of {subject} sustained {n},000 messages a second in this test.",
    "The managed plan for {subject} starts at ${n} a month, with storage billed apart.",
    "After a node failed, {subject} took {n} s to serve every partition again.",
    "Operators of {subject} report about {n} hours of upkeep a quarter.",
)


def source(path: str, functions: int, opening: str = "") -> str:
    pick = Random(path)
    parts = [f'"""{path}"""\n\nfrom dataclasses import replace\nfrom decimal import Decimal\n', opening]
    for _ in range(functions):
        verb, noun, (field, other) = pick.choice(_VERBS), pick.choice(_NOUNS), pick.sample(_FIELDS, 2)
        words = {"verb": verb, "title": verb.title(), "noun": noun, "kind": noun.title()}
        parts.append(_FUNCTION.format(**words, field=field, other=other))
    lines = "\n\n".join(filter(None, parts)).splitlines()
    return "\n".join(f"{number:4}  {line}" for number, line in enumerate(lines, 1))


def test_report(passed: int, seconds: float, *failures: str) -> str:
    marks = "." * passed + "F" * len(failures)
    rows = [marks[start : start + 72] for start in range(0, len(marks), 72)]
    failed = f"{len(failures)} failed, " if failures else ""
    summary = f"{failed}{passed} passed in {seconds:.2f}s"
    return "\n".join([*rows, *(f"FAILED {failure}" for failure in failures), summary])


def access_log(lines: int) -> str:
    pick, rows = Random(lines), []
    for number in range(lines):
        slow = number > lines * 0.9 and pick.random() < 0.6
        route = "POST /checkout" if slow else f"GET /{pick.choice(_NOUNS)}s/{pick.randrange(10**5)}"
        outcome = "504 30001ms pool=20/20" if slow else f"200 {pick.randrange(9, 180)}ms"
        rows.append(
            f"02:{number * 59 // lines:02}:{number % 60:02} web-{pick.randrange(1, 5)} "
            f"req={pick.getrandbits(48):012x} {route} {outcome}"
        )
    return "\n".join(rows)


def article(subject: str, heading: str, paragraphs: int) -> str:
    pick = Random(subject + heading)
    body = (
        " ".join(fact.format(subject=subject, n=pick.randrange(2, 95)) for fact in pick.sample(_FACTS, 4))
        for _ in range(paragraphs)
    )
    return "\n\n".join([f"# {subject}: {heading}", *body])
