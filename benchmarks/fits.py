"""One fit, on every shape of problem. `python -m benchmarks.fits [WORD ...] [--tune | --defaults]` picks among them."""

from benchmarks import comparison, problems
from benchmarks.baselines import Task
from benchmarks.timing import Table


def make_lasso_task(data, fraction):
    """Under an L1 penalty that is `fraction` of the weakest one to zero every coefficient."""
    return Task(*data, alphas=(fraction * problems.compute_max_alpha(*data),), l1_ratio=1.0)


TASKS = {
    "tiny: 100 x 2, unscaled": lambda: Task(*problems.make_unscaled(100, 2)),
    "small: 600 x 30, unscaled": lambda: Task(*problems.make_unscaled(600, 30)),
    "medium: 10,000 x 20": lambda: Task(*problems.make_dense(10_000, 20)),
    "tall: 1,000,000 x 28": lambda: Task(*problems.make_dense(1_000_000, 28)),
    "sorted by class: 400,000 x 40": lambda: Task(*problems.make_sorted_by_class(400_000, 40)),
    "table: 500,000 x 54, unscaled, with levels": lambda: Task(*problems.make_unscaled(500_000, 14, levels=40)),
    "broad: 50,000 x 768": lambda: Task(*problems.make_dense(50_000, 768, strength=3.0)),
    "wide: 1,000 x 5,000": lambda: Task(*problems.make_dense(1_000, 5_000, strength=3.0)),
    "text: 200,000 x 100,000, sparse": lambda: Task(*problems.make_documents(200_000, 100_000), alphas=(0.1,)),
    "one-hot: 300,000 x 4,235, sparse": lambda: Task(*problems.make_one_hot(300_000)),
    "10 classes: 2,000 x 64": lambda: Task(*problems.make_dense(2_000, 64, classes=10, strength=4.0)),
    "4 classes: 100,000 x 20": lambda: Task(*problems.make_dense(100_000, 20, classes=4)),
    "10 classes: 50,000 x 128": lambda: Task(*problems.make_dense(50_000, 128, classes=10, strength=3.0)),
    "20 classes: 8,000 x 384, embeddings": lambda: Task(*problems.make_embeddings(8_000, 384, 20)),
    "200 classes: 30,000 x 256, embeddings": lambda: Task(*problems.make_embeddings(30_000, 256, 200)),
    "100 imbalanced classes: 10,000 x 128": lambda: Task(*problems.make_embeddings(10_000, 128, 100, skew=1.0)),
    "30 classes, alpha 1e4: 4,000 x 128": lambda: Task(*problems.make_embeddings(4_000, 128, 30), alphas=(1e4,)),
    "30 classes, alpha 1e-6: 4,000 x 128": lambda: Task(*problems.make_embeddings(4_000, 128, 30), alphas=(1e-6,)),
    "wide: 200 x 800": lambda: Task(*problems.make_dense(200, 800, strength=3.0)),
    "wide, alpha 1e-6: 200 x 800": lambda: Task(*problems.make_dense(200, 800, strength=3.0), alphas=(1e-6,)),
    "wide, 10 classes: 200 x 800": lambda: Task(*problems.make_dense(200, 800, classes=10, strength=3.0)),
    "text, 20 classes, alpha 0.001: 3,000 x 20,000": lambda: Task(
        *problems.make_documents(3_000, 20_000, length=20, classes=20), alphas=(1e-3,)
    ),
    "one-hot, 20 classes, alpha 0.01: 10,000 x 1,365": lambda: Task(
        *problems.make_one_hot(10_000, (1000, 300, 50, 10, 5), classes=20), alphas=(0.01,)
    ),
    "one-hot, 1,000 classes: 5,000 x 360": lambda: Task(*problems.make_one_hot(5_000, (300, 50, 10), classes=1000)),
    "lasso: 20,000 x 500": lambda: make_lasso_task(problems.make_dense(20_000, 500), 0.01),
    "lasso: 200,000 x 100,000, sparse": lambda: make_lasso_task(problems.make_documents(200_000, 100_000), 0.005),
}


def main():
    tasks, should_tune = comparison.select_tasks(TASKS)
    if comparison.parse_arguments().defaults:
        table = Table("Fits, against scikit-learn's defaults", "Baseline's relative gap")
        for title, make_task in tasks.items():
            comparison.compare_with_defaults(table, title, make_task())
    else:
        table = comparison.make_table("Fits")
        for title, make_task in tasks.items():
            comparison.run_benchmark(table, title, make_task(), should_tune)
    table.print_summary()


if __name__ == "__main__":
    main()
