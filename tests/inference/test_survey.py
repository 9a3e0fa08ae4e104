import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from study import make_study

import berkson
from berkson.cli import main

STUDY = make_study()
FORMULA = "y ~ age + smoke + region"
DESIGN = {"survey_strata": "stratum", "cluster": "unit", "weights": "weight", "population_size": "population"}


# m <- svyglm(y ~ age + smoke + region, svydesign(~unit, strata=~stratum, weights=~weight, fpc=~population, nest=TRUE,
#     data=d), family=quasibinomial), and likewise for the other designs. The figures are SE(m)[2:3], the p-value of
# smoke, m$df.residual, and F and p from regTermTest(m, ~region).
@pytest.mark.parametrize(
    ("frame", "changes", "expected"),
    [
        (STUDY, {}, [0.0055169441194, 0.16415410467, 8.4615511363e-05, 20, 2.7144401866, 0.090579009934]),
        (
            STUDY,
            {"population_size": None},
            [0.0067873003232, 0.20644686141, 0.00088075102449, 20, 1.8242419673, 0.18718322092],
        ),
        (
            STUDY,
            {"population_size": None, "cluster": None},
            [0.0072723179854, 0.20405805631, 9.0288988241e-05, 470, 1.4584382375, 0.23364994304],
        ),
        (
            STUDY.assign(population=50),
            {"survey_strata": None, "cluster": "site"},
            [0.0048272688541, 0.1226626329, 6.9703024206e-07, 25, 4.4100346576, 0.02288594982],
        ),
        (
            STUDY.assign(age=STUDY.age.mask(STUDY.site.isin([0, 7]) | (STUDY.dose > 6))),
            {},
            [0.0065237943563, 0.19279924244, 0.00080502215974, 18, 2.7532968783, 0.090520142535],
        ),
    ],
    ids=["complete", "with_replacement", "no_clusters", "no_strata", "dropped_clusters"],
)
def test_design_matches_svyglm(frame, changes, expected, tmp_path):
    berkson.fit(frame, FORMULA, **DESIGN | changes).save(tmp_path / "model.json")
    model = berkson.load(tmp_path / "model.json")
    summary, region = model.summary(), model.test_terms().records()[2]
    actual = [*summary.std_error[1:3], summary.p_value[2], summary.degrees_of_freedom]
    assert_allclose([*actual, region["statistic"], region["p_value"]], expected, rtol=1e-6)


def test_strata_span_batches_of_clusters(monkeypatch):
    expected = berkson.fit(STUDY, FORMULA, **DESIGN).summary().covariance
    monkeypatch.setattr("berkson.inference.covariance._CLUSTER_BATCH_VALUES", 5 * 7)
    assert_allclose(berkson.fit(STUDY, FORMULA, **DESIGN | {"cluster": "site"}).summary().covariance, expected)


def test_fractions_equal_population_sizes():
    by_size, by_fraction = (
        berkson.fit(frame, FORMULA, **DESIGN) for frame in (STUDY, STUDY.assign(population=5 / STUDY.population))
    )
    assert_allclose(by_fraction.summary().std_error, by_size.summary().std_error)


def test_a_fully_sampled_stratum_may_have_one_cluster():
    is_last = STUDY.stratum == 5
    frame = STUDY.assign(unit=STUDY.unit.mask(is_last, 0), population=STUDY.population.mask(is_last, 1))
    assert berkson.fit(frame, FORMULA, **DESIGN).summary().degrees_of_freedom == 26 - 6 + 1 - 5


@pytest.mark.parametrize(
    ("frame", "changes", "message"),
    [
        (STUDY.assign(unit=STUDY.unit.mask(STUDY.stratum == 4, 0)), {}, "only one: 4"),
        (STUDY.assign(population=STUDY.population + (STUDY.index == 2)), {}, "varies in 2"),
        (STUDY.assign(population=STUDY.population - 4), {}, "less than the number of sampled units in 0"),
        (STUDY.assign(stratum=STUDY.stratum.mask(STUDY.index == 9)), {}, "row 9, column 'stratum'"),
        (STUDY.assign(population=STUDY.stratum / 10), {"weights": None}, "fraction of 0"),
        (STUDY, {"weights": None, "counts": "count"}, "cannot be combined"),
        (STUDY, {"cluster": None, "stream": True}, "survey design"),
    ],
)
def test_rejects_an_invalid_design(frame, changes, message):
    with pytest.raises(ValueError, match=message):
        berkson.fit(frame, FORMULA, **DESIGN | changes)


def test_command_line_excludes_the_design_columns_from_the_features(tmp_path, capsys):
    STUDY[["age", "smoke", "region", "y", *DESIGN.values()]].to_csv(path := tmp_path / "study.csv", index=False)
    flags = [f"--{name.replace('_', '-')}={column}" for name, column in DESIGN.items()]
    assert main(["fit", str(path), *flags, "--json"]) == 0
    assert_allclose(np.array(json.loads(capsys.readouterr().out)["std_error"])[1:3], [0.0055169441, 0.164154105], 1e-6)


@pytest.mark.parametrize("population", [STUDY.population, 5 / STUDY.population], ids=["sizes", "fractions"])
def test_population_size_implies_the_weights(population):
    frame = STUDY.assign(weight=STUDY.population / 5, population=population, age=STUDY.age.mask(STUDY.site == 7))
    expected = berkson.fit(frame, FORMULA, **DESIGN, marginal_effects=True).summary()
    actual = berkson.fit(frame, FORMULA, **DESIGN | {"weights": None}, marginal_effects=True).summary()
    assert_allclose([actual.coef, actual.std_error], [expected.coef, expected.std_error], rtol=1e-9)
    assert not np.allclose(actual.coef, berkson.fit(frame, FORMULA).summary().coef, rtol=1e-3)
