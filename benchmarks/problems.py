"""Seeded problems in the shapes that users bring. Each returns `(X, y)`, with classes numbered from 0."""

import numpy as np


def draw_labels(rng, X, classes=2, strength=1.5, event_shift=0.0, density=1.0):
    """Labels from a true logistic model, whose raw predictions have the standard deviation `strength`.

    `density` is the fraction of columns that matter, and a negative `event_shift` makes the last class rare.
    """
    true_coef = rng.normal(size=(X.shape[1], classes - 1))
    true_coef[1:] *= rng.random((X.shape[1] - 1, 1)) < density
    raw_predictions = X @ true_coef
    raw_predictions = strength * (raw_predictions - raw_predictions.mean(axis=0)) / raw_predictions.std(axis=0)
    raw_predictions[:, -1] += event_shift
    utilities = np.column_stack([np.zeros(X.shape[0]), raw_predictions]) + rng.gumbel(size=(X.shape[0], classes))
    return utilities.argmax(axis=1)


def make_correlated_columns(rng, rows, columns):
    """Columns of unit variance, correlated through shared factors of decreasing size, as measurements are."""
    factors = max(1, columns // 4)
    loadings = rng.normal(size=(factors, columns)) / np.sqrt(np.arange(1, factors + 1))[:, None]
    X = rng.standard_normal((rows, columns))
    X += rng.standard_normal((rows, factors)) @ loadings
    X /= np.sqrt(1 + (loadings**2).sum(axis=0))
    return X


def draw_skewed_levels(rng, rows, levels):
    """A category whose k-th level is about 1/k as common as its first."""
    frequencies = 1 / np.arange(1, levels + 1)
    return rng.choice(levels, size=rows, p=frequencies / frequencies.sum())


def make_dense(rows, columns, classes=2, seed=0, **label_options):
    """Standardized, correlated columns."""
    rng = np.random.default_rng(seed)
    X = make_correlated_columns(rng, rows, columns)
    return X, draw_labels(rng, X, classes, **label_options)


def make_unscaled(rows, columns, levels=0, seed=0):
    """A table as it was collected: any units, some long tails, a one-hot category, and a rare event."""
    rng = np.random.default_rng(seed)
    X = make_correlated_columns(rng, rows, columns)
    X[:, 1::4] = np.expm1(0.8 * X[:, 1::4])
    if levels:
        X = np.column_stack([X, draw_skewed_levels(rng, rows, levels)[:, None] == np.arange(levels)])
    y = draw_labels(rng, X, event_shift=-2.0 if levels else 0.0)
    X[:, :columns] = (X[:, :columns] + rng.uniform(2, 6, columns)) * np.geomspace(0.1, 1000, columns)
    return X, y


def make_sorted_by_class(rows, columns, classes=2, seed=0):
    X, y = make_dense(rows, columns, classes, seed)
    order = np.argsort(y, kind="stable")
    return X[order], y[order]


def make_embeddings(rows, columns, classes, separation=0.25, skew=0.0, seed=0):
    """float32 clusters with a decaying spectrum, as in a linear probe. Class k's frequency is k ** -skew."""
    rng = np.random.default_rng(seed)
    frequencies = np.arange(1.0, classes + 1) ** -skew
    y = rng.choice(classes, size=rows, p=frequencies / frequencies.sum())
    y[:classes] = np.arange(classes)
    X = rng.standard_normal((rows, columns), np.float32)
    X += (separation * rng.standard_normal((classes, columns), np.float32))[y]
    mixing = np.linalg.qr(rng.standard_normal((columns, columns)))[0] / np.sqrt(np.arange(1, columns + 1))[:, None]
    return X @ mixing.astype(np.float32) + np.float32(0.05), y


def make_one_hot(rows, levels=(3000, 1000, 200, 30, 5), classes=2, seed=0):
    """Categories with the given numbers of levels, as a CSR matrix."""
    from scipy.sparse import csr_matrix

    rng = np.random.default_rng(seed)
    first_columns = np.cumsum([0, *levels])
    indices = np.column_stack([draw_skewed_levels(rng, rows, count) for count in levels]) + first_columns[:-1]
    X = csr_matrix(
        (np.ones(indices.size), indices.ravel(), np.arange(rows + 1) * len(levels)), (rows, first_columns[-1])
    )
    return X, np.unique(draw_labels(rng, X, classes), return_inverse=True)[1]  # a class may have no rows


def make_documents(rows, words, length=70, classes=2, seed=0):
    """Bags of words as a CSR matrix: tf-idf rows of unit length, in which each document favors one topic's words."""
    from scipy.sparse import csr_matrix

    rng = np.random.default_rng(seed)
    lengths = np.ceil(rng.gamma(2.0, length / 2, rows)).astype(int)
    ranks = draw_skewed_levels(rng, lengths.sum(), words)
    subjects = np.repeat(rng.integers(words, size=40)[rng.integers(40, size=rows)], lengths)
    ranks = (ranks + subjects * (rng.random(ranks.size) < 0.25)) % words
    X = csr_matrix((np.ones(ranks.size), rng.permutation(words)[ranks], np.cumsum([0, *lengths])), (rows, words))
    X.sum_duplicates()
    idf = 1 + np.log((1 + rows) / (1 + X.getnnz(axis=0)))
    X.data = (1 + np.log(X.data)) * idf[X.indices]
    X.data /= np.repeat(np.sqrt(X.power(2) @ np.ones(words)), X.getnnz(axis=1))
    return X, draw_labels(rng, X, classes, strength=3.5, density=0.1)


def compute_max_alpha(X, y):
    """The weakest lasso penalty that leaves every coefficient of a two-class fit at zero."""
    return float(np.abs(X.T @ (y - y.mean())).max())
