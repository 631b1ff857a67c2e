"""The study file, its cells, and who gets which."""

import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from bnf.errors import InputError
from bnf.study.analysis.planted import count_detections, is_real_word_error
from bnf.study.design import DEFAULT, Prompt, build_cells, load_design
from bnf.study.flow import Study
from bnf.study.store import Store
from bnf.text.words import split_normalized_words
from bnf.title.spelling import find_misspellings
from tests.study.simulated import VERSION_1, create_small_design, create_visitor, rewrite_log, simulate_participant


def test_the_default_pool_is_mostly_real_words_whose_task_does_not_spell_the_fix():
    design = load_design("default")
    planted = [prompt for prompt in design.prompts if prompt.planted]
    assert (len(design.conditions), len(planted)) == (3, 24)
    assert sum(map(is_real_word_error, planted)) == 20
    for prompt in planted:
        [fix] = set(split_normalized_words(prompt.intended)) - set(split_normalized_words(prompt.title))
        assert fix not in split_normalized_words(prompt.task)
    for cell in build_cells(design):
        assert set(Counter(trial.condition for trial in cell if trial.planted).values()) == {2}


@pytest.mark.parametrize(("file", "combinations"), [("default", 3 * 3 * 36), (VERSION_1, 2 * 2 * 4)])
def test_each_prompt_meets_each_condition_at_each_place_equally_often(file, combinations):
    position_counts = Counter()
    for cell in build_cells(load_design(file)):
        assert len({trial.prompt for trial in cell}) == len(cell)
        position_counts.update((trial.assistant, trial.condition, trial.prompt) for trial in cell)
    assert (len(position_counts), len(set(position_counts.values()))) == (combinations, 1)


def test_simultaneous_arrivals_fill_the_orders_and_the_pool_evenly(data_dir):
    study = Study(load_design("default"), Store(data_dir))
    with ThreadPoolExecutor(12) as pool:
        records = list(pool.map(lambda number: simulate_participant(study, f"p{number}", steps=1), range(24)))
    orders = Counter(tuple(trial.condition for trial in record.trials) for record in records)
    uses = Counter()
    for record in records:
        uses.update((trial.prompt, trial.condition) for trial in record.trials)
    assert (len({record.consent["cell"] for record in records}), list(orders.values())) == (24, [4] * 6)
    assert len(uses) >= 0.9 * 36 * 3
    assert max(uses.values()) <= 4


def test_cells_are_filled_again_after_a_drop_out_an_exclusion_and_a_withdrawal(data_dir):
    study = Study(create_small_design(), Store(data_dir))
    cell = [simulate_participant(study, f"p{number}", steps=1).consent["cell"] for number in range(18)]
    simulate_participant(study, "p1", attentive=False)
    study.withdraw(create_visitor(study, "p2"))
    simulate_participant(study, "p3")
    for name in ("p0", "p3"):
        rewrite_log(study, name, lambda row: row.update(time=f"2020{row['time'][4:]}"))
    assert {simulate_participant(study, f"new{number}", steps=1).consent["cell"] for number in range(3)} == set(
        cell[:3]
    )


def test_each_new_study_has_a_name_of_its_own(bnf, tmp_path):
    files = [tmp_path / "one/Ma étude.toml", tmp_path / "two/Ma étude.toml"]
    assert [bnf("study", "new", file).status for file in files] == [0, 0]
    assert len({load_design(file).name for file in [*files, "default"]}) == 3


def test_only_what_can_change_a_result_makes_a_new_design():
    design = create_small_design()
    assert (
        create_small_design(contact="a@example.org", completion_code="X", debrief="Bye").fingerprint
        == design.fingerprint
    )
    reordered = dict(reversed(design.questions.items()))
    for change in ({"questions": reordered}, {"instructions": "Look for typos."}, {"conditions": ["bnf", "none"]}):
        assert create_small_design(**change).fingerprint != design.fingerprint


def test_catches_are_counted_for_the_planted_word_only():
    prompts = [
        Prompt(task="", title="The old kettlle", intended="The old kettle"),
        Prompt(task="", title="The zxqv goat", intended="The zxqv coat"),
        Prompt(task="", title="A zxqv hat"),
        Prompt(task="", title="A red hat"),
    ]
    counts = count_detections(prompts, find_misspellings)
    assert (counts["errors"], counts["caught"], counts["intended_word_suggested"]) == (2, 1, 1)
    assert (counts["real_word_errors"], counts["real_word_errors_caught"]) == (1, 0)
    assert (counts["clean_titles"], counts["false_alarms"]) == (2, 1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('["bnf", "spellcheck", "none"]', '["bnf"]', "conditions must have"),
        ("stories_per_condition = 3", "stories_per_condition = 5", "whole sets"),
        ("stories_per_condition = 3", "stories_per_condition = 18", "whole sets"),
        ('intended = "The last dessert"', "planted = true", "needs its intended title"),
        ("redirect_url", "redirect", "redirect is not a key of a study file"),
        ('redirect_url = ""', 'redirect_url = "prolific.com"', "redirect_url must begin with https://"),
        ('"bnf-writing"', '"../up"', "name must be 1 to 64 letters"),
        ("version = 2", "version = 3", "version must be 1 or 2, not 3"),
        ("answer = 2", "answer = 9", "attention.answer must be at most 7, not 9"),
        ("answer = 2", 'answer = "two"', 'attention.answer must be a whole number, not "two"'),
        ("match = ", '"My match" = ', "questions.My match must begin with a small letter"),
        ('task = "Write a story about a private', "# ", r"task of prompts \(entry 2\) is missing"),
        ('choices = ["Yes", "No"]', 'choices = ["Yes"]', "english.choices must have 2 or more entries, and has 1"),
        ('contact = ""', "contact = 5", "contact must be text in quotation marks, not 5"),
        ('contact = ""', "contact = “Zoe”", "not valid TOML.*line 7"),
    ],
)
def test_a_faulty_study_file_gets_its_cause(tmp_path, old, new, message):
    (tmp_path / "study.toml").write_text(DEFAULT.read_text().replace(old, new))
    with pytest.raises(InputError, match=message) as raised:
        load_design(tmp_path / "study.toml")
    assert not re.search("Value error|Input should|String should", str(raised.value))
