"""The estimators beside the constant answer and a robust linear model: the figures in docs/tables.md.

python benchmarks/tables.py accuracy                # sets that ship with scikit-learn
python benchmarks/tables.py accuracy --data DIR     # every NAME.npz in DIR that did not choose the defaults
python benchmarks/tables.py rare --data ai4i2020.csv
python benchmarks/tables.py regression --data auto-mpg.csv
python benchmarks/tables.py speed --rows 1000 100000 1000000

An .npz holds x, y, eps and each row's fold, and may hold `baselines`, whose second column quotes a GROOT
tree on each fold. Or it holds x_train, y_train, x_test and y_test, for --eps.
"""

import argparse
import collections
import resource
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import optimize, sparse
from sklearn import datasets, metrics, model_selection
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, minmax_scale

from lipnets.estimators import CertifiedClassifier, CertifiedRegressor
from lipnets.reports.text import aligned

LINEAR_ROWS = 10_000  # the linear program takes minutes beyond that
CARS = {"weight": 50, "horsepower": 5, "displacement": 5}
SENSORS = [0, 0.3, 0.3, 10, 0.5, 1]  # of AI4I's type, two temperatures, speed, torque and wear
TUNED_ON = [
    "banknote-authentication",
    "breast-cancer",
    "cod-rna",
    "diabetes",
    "haberman",
    "sonar",
    "SPECTF",
    "wine",
]


def robust_svm(x, y, eps):
    """Minimises the hinge loss at each row's worst case, exactly, as a linear program in w+, w-, b, slack."""
    rows = np.random.default_rng(0).permutation(len(x))[:LINEAR_ROWS]
    signs, width = 2.0 * y[rows, None] - 1, x.shape[1]
    margins = sparse.hstack(
        [np.c_[signs * x[rows] - eps, -signs * x[rows] - eps, signs], sparse.eye(len(rows))]
    )
    costs = np.r_[np.zeros(2 * width + 1), np.ones(len(rows))]
    bounds = [(0, None)] * (2 * width) + [(None, None)] + [(0, None)] * len(rows)
    found = optimize.linprog(costs, -margins, -np.ones(len(rows)), bounds=bounds).x
    return found[:width] - found[width : 2 * width], found[2 * width]


def sets(folder, eps, tuning):
    """Name, x, y, eps, masks of test rows, and the quoted accuracy of a GROOT tree."""
    if folder is None:
        for name, load in (("wdbc", datasets.load_breast_cancer), ("progression", datasets.load_diabetes)):
            x, y = load(return_X_y=True)
            folds = np.random.default_rng(0).permutation(len(x)) % 5
            yield name, minmax_scale(x), y > y.mean(), eps, [folds == k for k in range(5)], np.nan
        return
    for path in sorted(folder.glob("*.npz"), key=lambda path: path.name.lower()):
        if (path.stem in TUNED_ON) != tuning:
            continue
        with np.load(path) as file:
            if "fold" in file:
                tests = [file["fold"] == k for k in np.unique(file["fold"])]
                quoted = file["baselines"][:, 1].mean() if "baselines" in file else np.nan
                yield path.stem, file["x"], file["y"], float(file["eps"]), tests, quoted
            else:
                x, y = (np.concatenate([file[f"{k}_train"], file[f"{k}_test"]]) for k in "xy")
                yield path.stem, x, y, eps, [np.arange(len(x)) >= len(file["y_train"])], np.nan


def accuracy(args):
    lines, crossed = [["", "chosen", "eps", "constant", "linear", "GROOT (quoted)", "certified", "clean"]], []
    for name, x, y, eps, tests, quoted in sets(args.data, args.eps, args.tuning):
        scores, chosen, y = [], collections.Counter(), np.unique(y, return_inverse=True)[1]
        for test in tests[: args.folds]:
            model = CertifiedClassifier(eps, effort=args.effort, random_state=args.seed).fit(
                x[~test], y[~test]
            )
            result, (w, b) = model.certify(x[test], y[test]), robust_svm(x[~test], y[~test], eps)
            linear = np.mean((2 * y[test] - 1) * (x[test] @ w + b) > eps * np.abs(w).sum())
            constant = np.mean(y[test] == np.bincount(y[~test]).argmax())
            scores.append([constant, linear, quoted, result.certified_accuracy, result.clean_accuracy])
            chosen[model.family_] += 1
        families = ", ".join(f"{family} {count}" for family, count in chosen.most_common())
        lines.append([name, families, f"{eps:g}", *percent(np.mean(scores, axis=0))])
        crossed += [np.mean(scores, axis=0)] * (len(tests) > 1)
    if crossed:
        lines.append(["mean of the sets with folds", "", "", *percent(np.mean(crossed, axis=0))])
    print(aligned(lines, 2))


def percent(shares):
    return ["" if np.isnan(share) else f"{100 * share:.2f}" for share in shares]


def rare(args):
    """AI4I 2020 from --data, or else a generated table with as few failures. Means over three quarters."""
    if args.data:
        table = pd.read_csv(args.data, sep=None, engine="python")
        x, y, eps = table.iloc[:, 2:8], table["Machine failure"], SENSORS
    else:
        x, y = datasets.make_classification(10 * args.rows[0], 6, weights=[0.97], random_state=0)
        x, y, eps = pd.DataFrame(x), pd.Series(y), 0.1
    found = collections.defaultdict(list)
    settings, numbers = {"effort": args.effort, "random_state": args.seed}, pd.get_dummies(x).astype(float)
    models = {
        "logistic regression": make_pipeline(StandardScaler(), LogisticRegression()),
        "gradient boosting": HistGradientBoostingClassifier(random_state=args.seed),
        "lipnets, exact": CertifiedClassifier(**settings),
        "lipnets, tolerances": CertifiedClassifier(eps, **settings),
        "lipnets, recall=0.9": CertifiedClassifier(eps, recall=0.9, **settings),
    }
    for seed in range(3):
        train, test = model_selection.train_test_split(x.index, stratify=y, random_state=seed)
        for name, model in models.items():
            rows, proved = x if name.startswith("lipnets") else numbers, [np.nan] * 2
            chances = model.fit(rows.loc[train], y[train]).predict_proba(rows.loc[test])[:, 1]
            if rows is x:  # all three within the same tolerances
                failures = model.certify(x.loc[test], y[test], eps).scores["classes"][1]
                proved = failures["certified_recall"], failures["certified_precision"]
            ranks = metrics.average_precision_score(y[test], chances), metrics.roc_auc_score(y[test], chances)
            answers = y[test], model.predict(rows.loc[test])
            found[name].append(
                [
                    *ranks,
                    metrics.recall_score(*answers),
                    metrics.precision_score(*answers, zero_division=0),
                    *proved,
                ]
            )
    lines = [
        ["", "average precision", "AUC", "recall", "precision", "certified recall", "certified precision"]
    ]
    print(
        aligned(
            lines + [[name, *percent(np.mean(np.array(each, float), axis=0))] for name, each in found.items()]
        )
    )


def regression(args):
    """Auto MPG from --data, or else scikit-learn's diabetes with a twentieth of a standard deviation."""
    if args.data:
        x = pd.read_csv(args.data, na_values="?").drop(columns="car name").astype({"origin": "category"})
        y, eps, signs = x.pop("mpg"), CARS, dict.fromkeys(CARS, -1)
    else:
        x, y = datasets.load_diabetes(return_X_y=True, as_frame=True)
        eps, signs = x.std() / 20, {"bmi": 1, "bp": 1}
    folds = list(model_selection.KFold(5, shuffle=True, random_state=0).split(x))[: args.folds]
    ridge = make_pipeline(SimpleImputer(), StandardScaler(), RidgeCV())
    r2 = model_selection.cross_val_score(ridge, pd.get_dummies(x), y, cv=folds).mean()
    lines = [["", "R^2", "certified R^2", "mean width"], ["ridge", f"{r2:.3f}", "", ""]]
    for name, settings in {
        "default": {},
        "monotonic": {"monotonic": signs},
        "width_penalty=1": {"width_penalty": 1},
    }.items():
        scores = []
        for train, test in folds:
            model = CertifiedRegressor(eps, effort=args.effort, random_state=args.seed, **settings)
            model.fit(x.iloc[train], y.iloc[train])
            rows, width = (
                (x.iloc[test], y.iloc[test]),
                np.ptp(model.predict_interval(x.iloc[test]), axis=0).mean(),
            )
            scores.append([model.score(*rows), model.certified_score(*rows), width])
        lines.append([name, *(f"{score:.3f}" for score in np.mean(scores, axis=0))])
    print(aligned(lines))


def speed(args):
    """CPU seconds. The first fit compiles. The third line shows whether repeated fits hold on to memory."""
    lines = [["rows", "fits", "CPU s a fit", "CPU s to certify", "peak MB"]]
    for rows, fits in [
        (args.rows[0], 1),
        (args.rows[0], 1),
        (args.rows[0], args.fits),
        *((n, 1) for n in args.rows[1:]),
    ]:
        x, y = datasets.make_classification(rows, args.columns, n_informative=5, random_state=0)
        began = time.process_time()
        for seed in range(fits):
            model = CertifiedClassifier(0.1, effort=args.effort, random_state=seed).fit(x, y)
        fitted = time.process_time()
        model.certify(x, y)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
        seconds = (fitted - began) / fits, time.process_time() - fitted
        lines.append([f"{rows:,}", str(fits), *(f"{value:.2f}" for value in seconds), f"{peak:.0f}"])
    print(aligned(lines, 0))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    tasks = {task.__name__: task for task in (accuracy, rare, regression, speed)}
    parser.add_argument("task", nargs="?", default="accuracy", choices=tasks)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--tuning", action="store_true", help="the sets that chose the defaults, instead")
    parser.add_argument("--eps", type=float, default=0.025, help="for sets that name none")
    parser.add_argument("--folds", type=int, default=5, help="how many of the five to run")
    parser.add_argument("--effort", type=float, default=1.0)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 100_000])
    parser.add_argument("--columns", type=int, default=10)
    parser.add_argument("--fits", type=int, default=50, help="repeats at the first number of rows")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "At these tolerances")
    tasks[args.task](args)


if __name__ == "__main__":
    main()
