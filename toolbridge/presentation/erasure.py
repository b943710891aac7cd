"""An erasure in words."""

from toolbridge.records.erasure import Erasure

from .values import counted


def erasure_text(erasure: Erasure) -> str:
    parts = [
        counted(len(erasure.runs), "run"),
        counted(erasure.files, "file"),
        f"what is kept with {counted(erasure.keys, 'key')}",
        *([f"the personal data in {counted(erasure.records, 'archived call')}"] if erasure.records else []),
    ]
    text = f"{'This would erase' if erasure.dry_run else 'Erased'} {', '.join(parts[:-1])} and {parts[-1]}."
    if erasure.cancelled:
        how = "It would first cancel" if erasure.dry_run else "It first cancelled"
        text += f" {how} {counted(len(erasure.cancelled), 'open run')}."
    if erasure.shared_files:
        text += f" Not included: {counted(erasure.shared_files, 'file')} that someone else has sent too."
    return text


def kept_lines(erasure: Erasure) -> list[str]:
    """One for each reason."""
    reasons: dict[str, list[str]] = {}
    for kept in erasure.kept:
        reasons.setdefault(kept.why, []).append(kept.what)
    return [f"Kept {', '.join(things)}. {why}" for why, things in reasons.items()]
