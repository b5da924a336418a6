"""What a check found."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

from paracap.data_shards.common.errors import UserError, describe_error


@dataclass(frozen=True)
class Finding:
    status: Literal["ok", "skipped", "warning", "failed"]
    text: str  # After a warning or a failure, it also says how to mend it.
    check: str = ""
    hosts: list[str] = field(default_factory=list)


def first_line(error: object) -> str:
    return (str(error).strip() or repr(error)).splitlines()[0][:200].rstrip(".")


def attempt(check: Callable[[], Finding]) -> Finding:
    """A check fails by raising UserError, as the training would."""
    try:
        return check()
    except (UserError, OSError) as error:
        return Finding("failed", describe_error(error))


def merge(check: str, by_host: Iterable[tuple[str, Finding]]) -> list[Finding]:
    """One finding for all the hosts that say the same."""
    merged: dict[str, Finding] = {}
    for host, finding in by_host:
        hosts = merged.setdefault(finding.text, replace(finding, check=check, hosts=[])).hosts
        if host not in hosts:
            hosts.append(host)
    return list(merged.values())
