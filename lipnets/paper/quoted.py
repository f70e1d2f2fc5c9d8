"""Figures quoted from Zhang, Jiang, He and Wang (2022). Numbers in brackets are that paper's references."""

from typing import NamedTuple


class Row(NamedTuple):
    method: str
    clean: float | None
    pgd: float | None
    certified: float
    seconds: float | None = None  # an epoch on an RTX 3090
    config: str = ""  # the shipped config that trains it, if any


SORTNET, HEAD, LARGER = "SortNet", "SortNet+MLP", "SortNet+MLP (2x)"
DISTANCE, DISTANCE_HEAD, DISTANCE_2 = "Distance net [72]", "Distance net+MLP [72]", "Distance net [73]"

# Tables 1 to 3, by data set and eps. A SortNet's figures are those of the best-certified of eight runs.
COMPARISONS: dict[str, dict[tuple[str, str], list[Row]]] = {
    "table1": {
        ("MNIST", "0.1"): [
            Row("IBP [21]", 98.92, 97.98, 97.25, 17.5),
            Row("IBP [51]", 98.84, None, 97.95, 34.7),
            Row("CROWN-IBP [74]", 98.83, 98.19, 97.76, 60.3),
            Row("COLT [3]", 99.2, None, 97.1),
            Row("GroupSort (MaxMin) [2]", 97.0, 84.0, 79.0),
            Row(DISTANCE, 98.66, 97.85, 97.73, 17.2),
            Row(DISTANCE_HEAD, 98.86, 97.77, 97.60, 17.2),
            Row(DISTANCE_2, 98.93, 98.03, 97.95, 17.0, "mnist_distance"),
            Row(SORTNET, 99.01, 98.21, 98.14, 10.6, "mnist"),
        ],
        ("MNIST", "0.3"): [
            Row("IBP [21]", 97.88, 93.22, 91.79, 17.5),
            Row("IBP [51]", 97.67, None, 93.10, 34.7),
            Row("CROWN-IBP [74]", 98.18, 93.95, 92.98, 60.3),
            Row("COLT [3]", 97.3, None, 85.7),
            Row("GroupSort (MaxMin) [2]", 97.0, 34.0, 2.0),
            Row(DISTANCE, 98.54, 94.62, 92.64, 17.2),
            Row(DISTANCE_HEAD, 98.56, 95.05, 93.09, 17.2),
            Row(DISTANCE_2, 98.56, 94.73, 93.20, 17.0, "mnist_distance_eps03"),
            Row(SORTNET, 98.46, 94.64, 93.40, 10.6, "mnist_eps03"),
        ],
    },
    "table2": {
        ("CIFAR-10", "2/255"): [
            Row("CAP [65]", 68.28, None, 53.89, 659.0),
            Row("IBP [21]", 61.46, 50.28, 44.79, 19.0),
            Row("IBP [51]", 66.84, None, 52.85, 70.4),
            Row("CROWN-IBP [74]", 71.52, 59.72, 53.97, 87.2),
            Row("COLT [3]", 78.4, None, 60.5, 252.0),
            Row(DISTANCE, 60.33, 51.55, 50.94, 19.7),
            Row(DISTANCE_HEAD, 65.62, 51.47, 51.05, 19.7),
            Row(DISTANCE_2, 60.61, 54.28, 54.12, 18.9, "cifar10_distance_eps2"),
            Row(SORTNET, 65.96, 57.03, 56.67, 14.0, "cifar10_eps2"),
            Row(HEAD, 67.72, 57.83, 56.94, 13.4, "cifar10_mlp_eps2"),
        ],
        ("CIFAR-10", "8/255"): [
            Row("CAP [65]", 28.67, None, 21.78, 659.0),
            Row("IBP [21]", 50.99, 31.27, 29.19, 19.0),
            Row("IBP [51]", 48.94, None, 34.97, 70.4),
            Row("CROWN-IBP [74]", 45.98, 34.58, 33.06, 87.2),
            Row("CROWN-IBP [68]", 46.29, 35.69, 33.38, 45.0),
            Row("COLT [3]", 51.7, None, 27.5, 252.0),
            Row(DISTANCE, 56.80, 36.19, 33.30, 19.7),
            Row(DISTANCE_HEAD, 50.80, 36.51, 35.42, 19.7),
            Row(DISTANCE_2, 54.30, 41.84, 40.06, 18.9, "cifar10_distance"),
            Row(SORTNET, 54.84, 41.50, 40.39, 14.0, "cifar10"),
            Row(HEAD, 54.13, 41.58, 39.99, 13.4, "cifar10_mlp"),
        ],
    },
    "table3": {
        ("Tiny ImageNet", "1/255"): [
            Row("IBP [21]", 26.46, 20.60, 14.85, 735),
            Row("IBP [51]", 25.71, None, 17.64, 284),
            Row("CROWN-IBP [68]", 27.82, 20.52, 15.86, 1256),
            Row(DISTANCE_HEAD, 21.82, None, 16.31, 55),
            Row(DISTANCE_2, 12.57, 11.09, 11.04, 55),
            Row(HEAD, 24.17, 20.57, 17.92, 39, "tinyimagenet"),
            Row(LARGER, 25.69, 21.57, 18.18, 156, "tinyimagenet_2x"),
        ],
        ("ImageNet 64x64", "1/255"): [
            Row("IBP [21]", 15.96, 9.12, 6.13, 11026),
            Row("CROWN-IBP [68]", 16.23, 10.26, 8.73, 16269),
            Row(HEAD, 13.48, 10.93, 9.02, 715, "imagenet64"),
            Row(LARGER, 14.79, 11.93, 9.54, 2192, "imagenet64_2x"),
        ],
    },
}

# Table 6: operations of a forward pass, parameters and hidden neurons.
SIZES = {
    "cifar10": ("121M", "121M", "25.6K"),
    "cifar10_mlp": ("123M", "123M", "26.1K"),
    "tinyimagenet": ("171M", "170M", "26.1K"),
    "tinyimagenet_2x": ("651M", "171M", "103K"),
    "imagenet64": ("180M", "180M", "27.6K"),
    "imagenet64_2x": ("684M", "204M", "104K"),
}

# Tables 9 and 10: the eight runs, best first, and then their median.
CLEAN = {
    "mnist": (99.08, 99.07, 99.04, 99.01, 99.01, 98.97, 98.95, 98.94, 99.01),
    "mnist_eps03": (98.68, 98.67, 98.59, 98.59, 98.59, 98.57, 98.53, 98.46, 98.59),
    "cifar10_eps2": (66.00, 65.98, 65.96, 65.86, 65.79, 65.78, 65.69, 65.23, 65.83),
    "cifar10_mlp_eps2": (67.72, 67.72, 67.64, 67.59, 67.57, 67.11, 66.99, 66.99, 67.58),
    "cifar10": (54.84, 54.77, 54.70, 54.59, 54.30, 54.30, 54.28, 54.12, 54.45),
    "cifar10_mlp": (54.80, 54.39, 54.33, 54.13, 54.07, 54.02, 53.71, 53.46, 54.10),
    "tinyimagenet": (24.17, 24.07, 24.01, 23.97, 23.95, 23.85, 23.75, 23.52, 23.96),
    "tinyimagenet_2x": (25.77, 25.69, 25.55, 25.43, 25.33, 25.30, 25.26, 25.02, 25.38),
}
CERTIFIED = {
    "mnist": (98.14, 98.13, 98.11, 98.07, 98.06, 98.05, 98.04, 97.93, 98.07),
    "mnist_eps03": (93.40, 93.40, 93.39, 93.39, 93.36, 93.25, 93.22, 93.19, 93.38),
    "cifar10_eps2": (56.67, 56.65, 56.29, 56.23, 56.20, 56.07, 56.06, 55.97, 56.22),
    "cifar10_mlp_eps2": (56.94, 56.80, 56.70, 56.63, 56.30, 56.25, 56.16, 56.14, 56.47),
    "cifar10": (40.39, 40.14, 40.13, 40.10, 40.05, 39.96, 39.61, 39.29, 40.08),
    "cifar10_mlp": (39.99, 39.76, 39.70, 39.56, 39.45, 39.40, 39.25, 38.90, 39.51),
    "tinyimagenet": (17.92, 17.52, 17.51, 17.48, 17.43, 17.33, 17.25, 17.21, 17.46),
    "tinyimagenet_2x": (18.18, 17.74, 17.68, 17.64, 17.64, 17.62, 17.59, 17.50, 17.64),
}

# Figure 1 varies rho from 0 to 0.5 in these. It prints no numbers.
SWEPT = ("cifar10_eps2", "cifar10_mlp_eps2", "cifar10", "cifar10_mlp")
RHOS = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5)

# Each of our configs, with its data set, eps and row.
ROWS = {
    row.config: (*setting, row)
    for table in COMPARISONS.values()
    for setting, rows in table.items()
    for row in rows
    if row.config
}
