"""The result of a check, and how the results of many hosts are merged."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

from paracap.data_shards.common.errors import UserError, describe_error


@dataclass(frozen=True)
class Finding:
    status: Literal["ok", "skipped", "warning", "failed"]
    text: str  # After a warning or a failure, it also says how to fix it.
    check: str = ""
    hosts: list[str] = field(default_factory=list)


def first_line(error: object) -> str:
    return (str(error).strip() or repr(error)).splitlines()[0][:200].rstrip(".")


def attempt(check: Callable[[], Finding]) -> Finding:
    """Run a check. One that raises UserError, as the training would, has failed."""
    try:
        return check()
    except (UserError, OSError) as error:
        return Finding("failed", describe_error(error))


def merge(check: str, by_host: Iterable[tuple[str, Finding]]) -> list[Finding]:
    """Merge the findings of the hosts that report the same text."""
    merged: dict[str, Finding] = {}
    for host, finding in by_host:
        hosts = merged.setdefault(finding.text, replace(finding, check=check, hosts=[])).hosts
        if host not in hosts:
            hosts.append(host)
    return list(merged.values())
