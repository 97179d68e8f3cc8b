import tomllib
from pathlib import Path

import pytest
from kit import command

from ssl_lightning import UsageError


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("fit --data sheet.csv", "--data.source sheet.csv?"),
        ("fit --data=sheet.csv", "--data.source sheet.csv?"),
        ("fit --config sheet.csv", "--data.source sheet.csv?"),
        ("fit --data photos", "--data.source photos?"),
        ("fit sheet.csv", "--data.source sheet.csv?"),
        ("fit mine.yaml", "--config mine.yaml?"),
        ("fit --source sheet.csv", "--data.source?"),
        ("fit --data.source sheet.csv --max-steps 5", "--trainer.max_steps?"),
        ("fit --data.source sheet.csv --trainer.lr=0.1", "--model.lr?"),
    ],
)
def test_a_near_miss_gets_the_right_option_and_none_of_the_table(line, hint):
    Path("sheet.csv").write_text("text,label\n" + "a private row,a\n" * 200)
    Path("mine.yaml").write_text("seed_everything: 1")
    Path("photos").mkdir()
    with pytest.raises(UsageError) as refusal:
        command(line)
    assert str(refusal.value).endswith(f"Did you mean {hint}") and "private" not in str(
        refusal.value
    )


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("label run --max-error 0.1", "--max_error?"),
        ("label run --source=x", "--data.source?"),
        ("annotate job --anwsers mine.csv", "--answers?"),
        ("reproduce --tabel", "--table?"),
        ("reproduce --minute=9", "--minutes?"),
    ],
)
def test_the_other_commands_suggest_their_nearest_option(line, hint, capsys):
    with pytest.raises(SystemExit):
        command(line)
    assert f"Did you mean {hint}" in capsys.readouterr().err


@pytest.mark.parametrize("rest", ["", "--out run"])
def test_a_switch_without_its_value_is_named(rest):
    with pytest.raises(UsageError, match=r"^--data\.skip_unreadable needs a value.*true"):
        command(f"fit --data.source photos --data.skip_unreadable {rest}")


def test_version(capsys):
    command("--version")
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert capsys.readouterr().out == f"ssl-lightning {project['version']}\n"


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--model Fixmatch", "There is no class Fixmatch. Did you mean FixMatch?"),
        ("--trainer.callbacks+=Pablo", "There is no class Pablo. Did you mean PabLO?"),
        ("--data.sorce x", "--data: Option 'sorce' is not accepted. Did you mean source?"),
    ],
)
def test_a_misspelt_name_gets_one_plain_sentence(option, message):
    with pytest.raises(UsageError) as refusal:
        command(f"fit {option}")
    assert str(refusal.value) == message
