"""Data frames: columns of every type, missing values, column names in results, and repair that returns a frame."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import bnf
from bnf.errors import InputError

DENSITIES = {"oak": 0.7, "steel": 7.9, "stone": 2.6}


def create_balls(rows, seed):
    """Mass grows with the cube of the radius and with the material's density."""
    rng = np.random.default_rng(seed)
    material = pd.Series(rng.choice(list(DENSITIES), rows))
    radius = rng.lognormal(1, 0.3, rows)
    return pd.DataFrame(
        {
            "radius": radius,
            "mass": radius**3 * material.map(DENSITIES) * rng.lognormal(0, 0.03, rows),
            "material": material,
            "magnetic": material == "steel",
            "girth": (60 * radius + rng.normal(0, 2, rows)).astype(int),
            "price": np.where(rng.random(rows) < 0.1, np.nan, radius + rng.normal(0, 0.2, rows)),
        }
    )


def build_mlp(columns):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(columns, 48), nn.ReLU(), nn.Linear(48, 2))


@pytest.fixture(scope="module")
def guard():
    return bnf.inject(build_mlp(6), "0").fit(create_balls(1000, 0), steps=200).calibrate(create_balls(1000, 1))


def compute_fraction(outcomes):
    return np.mean(list(outcomes))


def test_false_alarms_match_the_rate_and_never_locate_a_missing_value(guard):
    clean = create_balls(1000, 2)
    diagnoses = guard.diagnose(clean)
    assert compute_fraction(not diagnosis.ok for diagnosis in diagnoses) == pytest.approx(0.05, abs=0.025)
    assert all(
        diagnosis.weakest_name != "price"
        for diagnosis, is_missing in zip(diagnoses, clean.price.isna(), strict=True)
        if is_missing
    )


@pytest.mark.parametrize(
    ("column", "corrupt"),
    [
        ("mass", lambda rows: rows.mass * 10),
        ("girth", lambda rows: rows.girth * 2),
        ("magnetic", lambda rows: ~rows.magnetic),
        ("material", lambda rows: rows.material + "e"),
    ],
)
def test_an_error_is_located_and_repaired_and_the_rest_is_untouched(guard, column, corrupt):
    clean = create_balls(100, 3).set_axis(range(500, 600))
    corrupted = clean.assign(**{column: corrupt})
    diagnoses = guard.diagnose(corrupted)
    assert compute_fraction(not diagnosis.ok and diagnosis.weakest_name == column for diagnosis in diagnoses) >= 0.9
    assert f">{column}<" in diagnoses[0]._repr_html_()

    repaired = guard.repair(corrupted).repaired
    assert repaired.index.equals(corrupted.index) and repaired.dtypes.equals(corrupted.dtypes)
    untouched = (repaired == corrupted) | (repaired.isna() & corrupted.isna())
    assert untouched.drop(columns=column).all(axis=1).mean() >= 0.85
    if column in ("mass", "girth"):
        assert np.isclose(repaired[column], clean[column], rtol=0.15).mean() >= 0.85
    else:
        assert (repaired[column] == clean[column]).mean() >= 0.85


def test_columns_are_found_by_name_also_after_loading(guard, tmp_path):
    rows = create_balls(20, 4)
    guard.save(tmp_path / "guard.safetensors")
    loaded = bnf.inject(build_mlp(6), "0").load(tmp_path / "guard.safetensors")
    rearranged = rows.convert_dtypes().iloc[:, ::-1].assign(note="ignored")
    assert [diagnosis.to_dict() for diagnosis in loaded.diagnose(rearranged)] == [
        diagnosis.to_dict() for diagnosis in guard.diagnose(rows)
    ]


def test_one_hot_columns_count_as_one_category_behind_a_relu():
    def encode_one_hot(rows):
        return pd.get_dummies(rows[["radius", "mass", "material"]])

    guard = (
        bnf.inject(build_mlp(5), "1")
        .fit(encode_one_hot(create_balls(1000, 0)), steps=200)
        .calibrate(encode_one_hot(create_balls(300, 1)))
    )
    clean = create_balls(100, 2)
    corrupted = encode_one_hot(
        clean.assign(material=clean.material.map({"oak": "steel", "steel": "stone", "stone": "oak"}))
    )
    assert compute_fraction(not diagnosis.ok for diagnosis in guard.diagnose(corrupted)) >= 0.8
    assert (guard.repair(corrupted).repaired.filter(like="material").sum(axis=1) == 1).all()


def test_encode_gets_frames_like_the_users():
    received = []

    def encode(rows):
        received.append(rows)
        return pd.get_dummies(rows).fillna(0)

    rows = create_balls(50, 0)
    bnf.inject(build_mlp(8), "0", encode=encode).fit(rows, steps=1).diagnose(rows)
    pd.testing.assert_frame_equal(received[-1], rows.astype({"material": "category"}), check_categorical=False)


@pytest.mark.parametrize("columns", [["material"], ["radius"], ["material", "magnetic"], ["radius", "constant"]])
def test_degenerate_tables_give_finite_scores(columns):
    rows = create_balls(40, 0).assign(constant=3.0)[columns]
    guard = bnf.inject(build_mlp(len(columns)), "0").fit(rows, steps=2)
    assert guard.repair(rows).itr.isfinite().all()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"price": pd.Timestamp("2020-01-01")}, "'price' holds neither"),
        ({"price": [f"id{row}" for row in range(300)]}, "'price' has 300 different values"),
        ({"price": np.nan}, "'price' has only missing"),
    ],
)
def test_a_column_that_cannot_be_used_is_named(change, reason):
    with pytest.raises(InputError, match=reason):
        bnf.inject(build_mlp(6), "0").fit(create_balls(300, 0).assign(**change))


def test_new_rows_that_cannot_be_used_are_explained(guard):
    with pytest.raises(InputError, match=r"lacks the column.* mass"):
        guard.diagnose(create_balls(3, 0).drop(columns="mass"))
    with pytest.raises(InputError, match="infinite value in the column 'mass'"):
        guard.diagnose(create_balls(3, 0).assign(mass=np.inf))


@pytest.mark.parametrize("sentinel", [-999, 99_999, 1e12])
def test_a_sentinel_for_a_missing_number_is_flagged_alone_and_repaired(guard, sentinel):
    clean = create_balls(100, 3)
    corrupted = clean.assign(radius=float(sentinel))
    assert all(not diagnosis.ok and diagnosis.weakest_name == "radius" for diagnosis in guard.diagnose(corrupted))
    repaired = guard.repair(corrupted).repaired
    assert np.isclose(repaired.radius, clean.radius, rtol=0.1).mean() >= 0.9
    assert (repaired.mass == clean.mass).mean() >= 0.9


@pytest.mark.parametrize(("low", "high"), [(0.1, 0.3), (10_001, 10_002)])
def test_a_column_of_two_values_is_repaired_to_exactly_the_other(low, high):
    def add_code_column(rows, swapped=False):
        return rows[["radius", "mass", "material"]].assign(code=np.where(rows.magnetic != swapped, high, low))

    guard = (
        bnf.inject(build_mlp(4), "0")
        .fit(add_code_column(create_balls(400, 0)), steps=100)
        .calibrate(add_code_column(create_balls(200, 1)))
    )
    rows = create_balls(50, 2)
    assert (
        guard.repair(add_code_column(rows, swapped=True)).repaired.code == add_code_column(rows).code
    ).mean() >= 0.85


def test_encode_gets_numbered_columns_ordered_categories_and_exact_values():
    def encode(rows):
        return pd.concat([rows[0], rows[1] > "oak", rows[2].map({0.1: 0, 0.3: 1})], axis=1)

    source = create_balls(50, 0)
    columns = [source.radius, pd.Categorical(source.material, ordered=True), np.where(source.magnetic, 0.1, 0.3)]
    rows = pd.DataFrame(dict(enumerate(columns)))
    guard = bnf.inject(build_mlp(3), "0", encode=encode).fit(rows, steps=1)
    loaded = bnf.inject(build_mlp(3), "0", encode=encode).load_weights(guard.to_weights())
    assert np.isfinite([diagnosis.itr for diagnosis in loaded.diagnose(rows)]).all()


def test_calibration_warns_when_it_cannot_guarantee_the_rate(guard):
    copy = bnf.inject(build_mlp(6), "0").load_weights(guard.to_weights())
    with pytest.raises(InputError, match="between 0 and 1"):
        copy.calibrate(create_balls(30, 1), false_alarm_rate=5)
    with pytest.warns(UserWarning, match="needs 19 clean inputs, not 18"):
        copy.calibrate(create_balls(18, 1))
