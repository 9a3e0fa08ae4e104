"""Run scikit-learn's installed test_logistic.py with berkson's classes substituted, and list the failures by cause.

Exits with status 1 if fewer than 65% of the cases pass, or if a failure has no known cause. Written for version 1.10.
"""

import re
import sys
import tempfile
from collections import Counter, defaultdict

import pytest
import sklearn

import berkson

MIN_PASS_RATE = 0.65
MODULE = "sklearn.linear_model.tests.test_logistic"
# Each cause has a pattern for "test name: first lines of the error", so that a new kind of failure is not hidden.
CAUSES = {
    "scikit-learn's deprecation warnings": r"(deprecated|scoring_warns)\S*: Failed: DID NOT WARN",
    "Callbacks are not supported": r"callback.*(no attribute 'set_callbacks'|DID NOT WARN)",
    "The fit converges within a max_iter that stops scikit-learn": (
        r"^test_(max_iter|newton_cholesky_fallback).*DID NOT WARN|^test_warm_start\[.*warm_start=False"
    ),
    "max_iter=0 is rejected": r"max_iter must be an integer, 1 or more, not 0",
    "Input that a scikit-learn solver rejects is fitted": (
        r"^test_(large_sparse_matrix|check_solver_option|lr_cv_scores_differ).*DID NOT RAISE"
    ),
    "The result does not depend on random_state": r"^test_liblinear_dual_random_state.*DID NOT RAISE",
    "Separated classes without a penalty raise SeparationError": r"^test_warm_start_newton_solver.*SeparationError",
    "The wording or type of an error or warning": (
        r"Regex pattern did not match|^test_\w*passing_params.*TypeError|^test_liblinear_with_large_values.*Error"
    ),
    "scikit-learn's private functions": r"no attribute '_|_log_reg_scoring_path\(\) got an unexpected",
    "alphas_ has a row for each l1_ratio": r"assert \(1, 10\) == \(10,\)|_on_folds: ValueError: alpha must be",
    "The array API tag is False": r"^test_tags.*assert False is True",
    "A probability of exactly 0.5 predicts the second class": r"^test_liblinear_decision_function_zero.*not equal",
}


class SubstitutionPlugin:
    def __init__(self):
        self.outcomes, self.failures = Counter(), []

    def pytest_configure(self):
        from sklearn import linear_model

        linear_model.LogisticRegression = berkson.LogisticRegression
        linear_model.LogisticRegressionCV = berkson.LogisticRegressionCV

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self.outcomes[report.outcome] += 1
        if report.failed:
            message = " ".join(report.longrepr.reprcrash.message.split())
            self.failures.append(f"{report.nodeid.partition('::')[2]}: {message[:300]}")


def find_cause(failure):
    return next((cause for cause, pattern in CAUSES.items() if re.search(pattern, failure)), None)


def main():
    plugin = SubstitutionPlugin()
    with tempfile.NamedTemporaryFile(suffix=".ini") as empty_config:  # this project's pytest settings must not apply
        options = ["-c", empty_config.name, "-p", "no:cacheprovider", "-q", "--tb=line", "--no-summary"]
        pytest.main([*options, "--pyargs", MODULE, "-k", "not array_api", *sys.argv[1:]], plugins=[plugin])
    failures_by_cause = defaultdict(list)
    for failure in plugin.failures:
        failures_by_cause[find_cause(failure)].append(failure)
    unexplained = failures_by_cause.pop(None, [])
    for cause, failures in sorted(failures_by_cause.items(), key=lambda item: -len(item[1])):
        names = sorted({re.match(r"\w+", failure)[0] for failure in failures})
        print(f"{len(failures):4}  {cause}\n      {', '.join(names)}")
    for failure in unexplained:
        print(f"Unexplained: {failure}")
    passed, failed, skipped = (plugin.outcomes[outcome] for outcome in ("passed", "failed", "skipped"))
    pass_rate = passed / max(passed + failed, 1)
    print(
        f"scikit-learn {sklearn.__version__}: {passed} of {passed + failed} pass ({pass_rate:.1%}); {skipped} skipped"
    )
    return int(pass_rate < MIN_PASS_RATE or bool(unexplained))


if __name__ == "__main__":
    sys.exit(main())
