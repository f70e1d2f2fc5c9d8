"""A classifier inside JAX's transformations, and in a process that was forked."""

import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

import lipnets


def test_logits_have_a_gradient_and_the_other_methods_name_them():
    classifier, x = lipnets.testing.smallest_entry(2), jnp.array([[0.25, 0.5]])
    assert jax.jit(jax.grad(lambda x: classifier.logits(x)[0, 1]))(x).tolist() == [[0, -1]]
    with pytest.raises(lipnets.UserError, match=r"shape \[2\]; got float32\[2\]"):
        jax.vmap(classifier.logits)(x)
    with pytest.raises(lipnets.UserError, match="Only a classifier's logits"):
        jax.jit(classifier.probabilities)(x)


FORKED = """
import multiprocessing, sys
import numpy as np
import lipnets
from lipnets.estimators import CertifiedClassifier

x, y = np.float32([[0.1, 0.9], [0.9, 0.1]] * 20), [0, 1] * 20
def ask(job):
    return JOBS[job]()

JOBS = {
    "certify": lambda: model.certify(x, None, 0.1),
    "load": lambda: lipnets.load(f"{sys.argv[1]}/sparse.npz"),
    "fit": lambda: lipnets.fit(x, y, eps=0.1),
    "fit a graph": lambda: lipnets.fit_graph(np.array([[0, 1, 2], [1, 2, 3]]), {0: "a", 3: "b"}),
    "fit a table": lambda: CertifiedClassifier(0.1, family="relu").fit(x + np.arange(40)[:, None] / 400, y),
    "load a table": lambda: lipnets.load(f"{sys.argv[1]}/table_boxes.npz") and None,
    "load a graph": lambda: lipnets.load(f"{sys.argv[1]}/votes_structure.npz") and None,
    "before JAX": lambda: lipnets.testing.smallest_entry(2).predict(x[:2]).tolist(),
}
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply_async(ask, ["before JAX"]).get(100) == [0, 1]
model = lipnets.testing.smallest_entry(2)
with multiprocessing.get_context("fork").Pool(1) as pool:
    for name, call in [*((job, (ask, [job])) for job in JOBS), ("pickled", (model.predict, [x]))]:
        try:
            pool.apply_async(*call).get(100)
            print(name)
        except lipnets.UserError as error:
            assert "spawn" in str(error), error
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")
def test_a_forked_child_answers_or_names_the_way_round():
    stored = Path(__file__).parents[1] / "promises" / "format2"
    done = subprocess.run([sys.executable, "-c", FORKED, stored], capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()) == (0, ["load a table", "load a graph"]), done.stderr
