"""A simulated survey. The tests' figures from R were computed after ``make_study().to_csv("study.csv")``."""

import numpy as np
import pandas as pd


def make_study():
    random, row_count = np.random.RandomState(3), 480  # the legacy generator, whose stream never changes
    frame = pd.DataFrame(
        {
            "age": random.uniform(20, 70, row_count).round(1),
            "dose": random.gamma(3, size=row_count).round(2),
            "smoke": random.randint(2, size=row_count),
            "region": random.choice(["east", "north", "west"], row_count),
            "stratum": np.arange(row_count) % 6,
            "unit": random.randint(5, size=row_count),
            "weight": random.uniform(1, 5, row_count).round(2),
            "count": random.randint(1, 4, size=row_count),
        }
    )
    log_odds = ((frame.age - 45) / 20) ** 2 - frame.dose / 3 + frame.smoke * (0.5 + (frame.region == "west"))
    return frame.assign(
        site=frame.stratum * 5 + frame.unit,
        population=8 + 4 * frame.stratum,
        y=(log_odds + random.logistic(size=row_count) > 0).astype(int),
        grade=np.array(["a", "b", "c"])[np.digitize(log_odds + random.logistic(size=row_count), [-0.7, 0.9])],
    )
