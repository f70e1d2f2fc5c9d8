"""Draws the picture of docs/how_it_works.md: its worked example, and a digit under attack.

python benchmarks/certificate_picture.py runs/quickstart --out docs/certificate.png
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

import lipnets

POINTS, EXAMPLE = np.float32([[0.2, 0.3], [0.8, 0.7]]), np.float32([0.3, 0.4])
SAFE, BROKEN = "#14693a", "#b3261e"


def draw_plane(axes: Axes) -> None:
    classifier = lipnets.Classifier(*lipnets.constructions.nearest_neighbour(POINTS, [0, 1]))
    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, 300, dtype=np.float32)] * 2), -1)
    classes = classifier.predict(grid.reshape(-1, 2)).reshape(grid.shape[:2])
    axes.imshow(classes, extent=(0, 1, 0, 1), origin="lower", cmap=ListedColormap(["#d6e6f5", "#fbe3c8"]))
    radius = float(classifier.radius(EXAMPLE[None])[0])
    axes.add_patch(Rectangle(EXAMPLE - radius, 2 * radius, 2 * radius, fill=False, color=SAFE, linewidth=2))
    for point, name, marker in zip([*POINTS, EXAMPLE], ["class 0", "class 1", "x"], "++o", strict=True):
        axes.plot(*point, marker, color="black")
        axes.annotate(name, point, xytext=(0, -13), textcoords="offset points", ha="center")
    axes.set(xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
    axes.set_title(f"Proved: class 0 in the\nwhole square, radius {radius:.1f}", color=SAFE)


def draw_digit(panels: list[Axes], run: Path) -> None:
    classifier = lipnets.load(run)
    source = classifier.config["data"]
    image = np.asarray(lipnets.data.load(source["name"], source["dir"]).test.images[:1])
    radius = np.floor(100 * float(classifier.radius(image)[0])) / 100
    noise = np.random.default_rng(0).choice([-radius, radius], image.shape)
    for eps in np.arange(radius + 0.02, 1.02, 0.02):
        if (found := classifier.attack(image, None, float(eps))).broken[0]:
            break
    shown = [
        (image / 255, "The first test digit", "black"),
        (np.clip(image / 255 + noise, 0, 1), f"Proved: for any change\nup to {radius:.2f} a pixel", SAFE),
        (found.adversarial, f"Beyond the proof: an\nattack at {eps:.2f} succeeds", BROKEN),
    ]
    for axes, (pixels, title, colour) in zip(panels, shown, strict=True):
        answer = classifier.class_names[classifier.predict(np.float32(pixels))[0]]
        axes.imshow(pixels[0, ..., 0], cmap="gray_r", vmin=0, vmax=1)
        axes.set(xticks=[], yticks=[], xlabel=f"the answer is {answer}")
        axes.set_title(title, color=colour)
    print(f"proved radius {radius:.2f}, broken at {eps:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=Path, help="a run on digits")
    parser.add_argument("--out", type=Path, default=Path("certificate.png"))
    args = parser.parse_args()
    figure = Figure(figsize=(9.6, 2.9), layout="constrained")
    plane, *panels = figure.subplots(1, 4)
    draw_plane(plane)
    draw_digit(panels, args.run)
    figure.savefig(args.out, dpi=100)


if __name__ == "__main__":
    main()
