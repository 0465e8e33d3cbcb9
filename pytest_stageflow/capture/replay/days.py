"""The day's date in a request. A replay on another day takes it for the same request."""

import datetime
import re
from collections.abc import Iterable

_MONTHS = """
    January February March April May June July August September October November December
""".split()  # noqa: SIM905
_WEEKDAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split()  # noqa: SIM905


def today() -> tuple[str, ...]:
    """The date here and in UTC, by the clock that the app sees."""
    days = {datetime.date.today(), datetime.datetime.now(datetime.timezone.utc).date()}
    return tuple(sorted(day.isoformat() for day in days))


def today_in(text: str) -> list[str]:
    """Those of today's dates that the text has, in any usual spelling."""
    return [day for day in today() if day[2:4] in text and re.search(_spellings(day), text)]


def time_of_day_in(text: str) -> str | None:
    """Today's date with this hour's time. It would still match in a moment, but not tomorrow."""
    now = datetime.datetime.now()
    for moment in (now, now.astimezone(datetime.timezone.utc)):
        hours = f"0?(?:{moment.hour}|{moment.hour % 12 or 12})"
        date = _spellings(moment.date().isoformat())
        if found := re.search(rf"{date}(?:T|,? | at ){hours}:\d\d", text):
            return found[0]
    return None


class Days:
    """Stands among the patterns of `ignore` for some dates, and for the names of their days."""

    def __init__(self, days: Iterable[str]) -> None:
        dates = sorted(set(days))
        names = [_WEEKDAYS[datetime.date.fromisoformat(day).weekday()] for day in dates]
        weekdays = [rf"\b{name[:3]}(?:{name[3:]})?\b" for name in names]
        self._pattern = re.compile("|".join([*map(_spellings, dates), *weekdays]))

    def replace(self, text: str, replacement: str) -> str:
        return self._pattern.sub(replacement, text)


def _spellings(iso_date: str) -> str:
    date = datetime.date.fromisoformat(iso_date)
    year, month, day = str(date.year), f"0?{date.month}", f"0?{date.day}"
    name = _MONTHS[date.month - 1]
    name = rf"{name[:3]}(?:{name[3:]}|\.)?"
    ordinal = f"{day}(?:st|nd|rd|th)?"
    forms = [
        f"{year}[-/.年]{month}[-/.月]{day}",
        iso_date.replace("-", ""),
        f"(?:{month}[-/.]{day}|{day}[-/.]{month})[-/.](?:{year}|{year[2:]})",
        f"{name} +{ordinal},? {year}",
        f"{ordinal}[ -](?:of )?{name},?[ -]{year}",
    ]
    return rf"(?<!\d)(?:{'|'.join(forms)})(?!\d)"
