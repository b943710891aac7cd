"""Finding and reading the price file."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest

from toolbridge.pricing.cost import Prices
from toolbridge.records.usage import Usage

RATES = '"input": 0.1, "output": 2'
THEN = f'"then": {{{RATES}}}'
TIER = f'{{"above": 5, {RATES}}}'


def test_the_default_file_is_optional_and_a_named_one_is_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert not Prices.load(None).covers("chat", "m")
    with pytest.raises(ValueError, match=r"prices\.json: cannot read the price file"):
        Prices.load(tmp_path / "prices.json")
    (tmp_path / "prices.json").write_text(f'{{"m": {{{RATES}}}}}')
    assert Prices.load(None).covers("chat", "m")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_saved_on_windows(tmp_path, encoding):
    (tmp_path / "p.json").write_bytes(f'{{\r\n"m": {{{RATES}}}\r\n}}\r\n'.encode(encoding))
    cost = Prices.load(tmp_path / "p.json").cost("chat", "m", Usage(input_tokens=3), datetime.now(UTC))
    assert cost == Decimal("0.0000003")


def complaint_about(tmp_path, text):
    (tmp_path / "p.json").write_text(text)
    with pytest.raises(ValueError, match=r"p\.json: ") as caught:
        Prices.load(tmp_path / "p.json")
    return str(caught.value)


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        (f'{RATES}, "cached_imput": 1', "field 'cached_imput' is unknown (did you mean 'cached_input'?)"),
        (f'{RATES}, "changes_on": "2026-12-01"', "field 'changes_on' is unknown"),
        (f'{RATES}, "input": 3', "field 'input' is given twice"),
        ('"input": 1', "field 'output' is missing"),
        ('"input": -1, "output": 1', "field 'input' must be greater than or equal to 0"),
        ('"input": "1,5", "output": 1', "field 'input' must be a number"),
        ('"input": true, "output": 1', "field 'input' must be a number"),
        ('"input": null, "output": 1', "field 'input' must be a number"),
        ('"input": NaN, "output": 1', "field 'input' must be a finite number"),
        (f"{RATES}, {THEN}", '"from" and "then" must be given together'),
        (f'{RATES}, "from": "01/12/2026", {THEN}', "field 'from' must be a date written as YYYY-MM-DD"),
        (f'{RATES}, "from": "2026-02-30", {THEN}', "field 'from' must be a valid date"),
        (f'{RATES}, "from": "2026-12-01", "then": {{{RATES}, "output": 1}}', "'then.output' is given twice"),
        (
            f'{RATES}, "from": "2026-12-01", "then": {{{RATES}, "from": "2026-11-01", {THEN}}}',
            "must be later",
        ),
        (f'{RATES}, "tiers": [{{{RATES}}}]', "field 'tiers.0.above' is missing"),
        (f'{RATES}, "tiers": [{TIER}, {TIER}]', 'the same "above"'),
        (f'{RATES}, "tiers": {TIER}', "field 'tiers' must be a list"),
    ],
)
def test_a_bad_row_is_named_with_its_field(tmp_path, row, complaint):
    message = complaint_about(tmp_path, f'{{"fine": null, "mine": {{{row}}}}}')
    assert "model 'mine'" in message
    assert complaint in message


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "not valid JSON"),
        ('{"m": null,\n"n" null}', "line 2"),
        ("[" * 10_000, "not valid JSON"),
        ("[]", "one entry for each model"),
        ('{"m": 2}', "model 'm': must be an object of rates"),
        ('{"m": null, "M": null}', "model 'M' is listed twice"),
        ('{"m ": null}', "no spaces"),
    ],
    ids=range(7),
)
def test_a_bad_file(tmp_path, text, complaint):
    assert complaint in complaint_about(tmp_path, text)
