"""A small generated table with numeric and categorical columns, and helpers that write it to a file."""

import csv
import io

import numpy as np


def make_loans(n_rows=200, seed=0, n_classes=2):
    generator = np.random.default_rng(seed)
    income = generator.normal(50, 12, n_rows).round(2)
    age = generator.integers(20, 70, n_rows)
    region = generator.choice(["north", "south", "west coast"], n_rows)
    grade = generator.integers(1, 4, n_rows)
    latent = (50 - income) / 15 + (age - 45) / 30 + (region == "south") - (grade == 2) + generator.logistic(size=n_rows)
    outcome = np.where(latent > 0, "yes", "no")
    if n_classes == 3:
        outcome = np.array(["early", "late", "never"])[np.digitize(latent, [-0.8, 0.8])]
    columns = {"income": income, "age": age, "region": region, "grade": grade, "default": outcome}
    return {name: values.tolist() for name, values in columns.items()}


def format_csv(columns, header=True, **dialect):
    text = io.StringIO()
    writer = csv.writer(text, **{"lineterminator": "\n"} | dialect)
    writer.writerows([list(columns)] * header + list(zip(*columns.values(), strict=True)))
    return text.getvalue()


def write_file(directory, text, name="data.csv"):
    path = directory / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def convert_to_records(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
