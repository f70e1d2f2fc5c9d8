"""Others' programs against our certificates: the complete verifier Marabou, and Foolbox's attacks."""

import jax
import numpy as np
import pytest
from onnx_networks import broken_by_search, runner, toward

import lipnets
from lipnets import cli, data

pytestmark = pytest.mark.slow
COUNT = 256  # of the quickstart's test images


def verdict(network, question):
    """Marabou's answer, and its counter-example if it has one."""
    marabou = pytest.importorskip("maraboupy.Marabou")
    parsed = marabou.read_onnx(str(network))
    options = marabou.createOptions(verbosity=0, timeoutInSeconds=60)
    answer, values, _ = parsed.solve(propertyFilename=str(question), verbose=False, options=options)
    return answer, np.array([values[i] for i in parsed.inputVars[0].ravel()]) if answer == "sat" else None


def attack_radius(classifier, x, low):
    """Within 1%, the least eps at which our attacks break the one example `x`."""
    high = 1.0
    while high > 1.01 * low:
        middle = (low * high) ** 0.5
        broken = classifier.attack(x, None, middle, restarts=1).broken[0]
        low, high = (low, middle) if broken else (middle, high)
    return high


@pytest.mark.filterwarnings("ignore:Tensorflow parser")
def test_marabou_confirms_certificates_and_finds_a_counter_example_beyond_an_attack(tmp_path):
    pytest.importorskip("maraboupy")
    rng, y = np.random.default_rng(0), np.arange(300) % 3
    x = np.float32(np.clip(rng.uniform(0.2, 0.8, (3, 6))[y] + 0.1 * rng.normal(size=(300, 6)), 0, 1))
    classifier = lipnets.fit(x, y, eps=0.05, range=(0, 1), width=8, depth=3, rho=0.0, epochs=40)
    classifier.save(tmp_path / "m.npz")
    np.savez(tmp_path / "data.npz", x=x[:20], y=y[:20])
    words = [tmp_path / "m.npz", "--verifier", "--data", tmp_path / "data.npz", "--out", tmp_path / "m.onnx"]
    assert cli.main(["export", *map(str, words)]) == 0
    certified = np.flatnonzero(classifier.certify(x[:20], y[:20], 0.05).certified)
    assert len(certified) >= 15
    for i in certified:
        assert verdict(tmp_path / "m.onnx", tmp_path / "m-properties" / f"{i}.vnnlib")[0] == "unsat"

    for example, radius in zip(x[:5, None], classifier.radius(x[:5]), strict=True):
        [question] = classifier.export_vnnlib(tmp_path, example, None, radius)
        assert verdict(tmp_path / "m.onnx", question)[0] == "unsat"
        beyond = 1.01 * attack_radius(classifier, example, radius)
        [question] = classifier.export_vnnlib(tmp_path, example, None, beyond)
        answer, point = verdict(tmp_path / "m.onnx", question)
        assert answer == "sat"
        assert radius < np.abs(point - example).max() <= beyond + 1e-6
        # A verifier stops at the boundary, where two logits tie.
        logits, own = classifier.logits(point.clip(0, 1)[None])[0], classifier.predict(example)[0]
        assert np.delete(logits, own).max() >= logits[own] - 1e-4
        print(f"proved {radius:.4f}, counter-example within {beyond:.4f}")


@pytest.fixture(scope="module")
def quickstart(tmp_path_factory):
    run = tmp_path_factory.mktemp("quickstart")
    assert cli.main(["train", "--config", "quickstart", "--workdir", str(run)]) == 0
    classifier, test = lipnets.load(run), data.load("mnist_sample").test
    return classifier, classifier.inputs.to_float(test.images[:COUNT]), np.asarray(test.labels[:COUNT])


@pytest.mark.parametrize("eps", [0.1, 0.15])
def test_foolbox_breaks_no_certificate_of_the_quickstart_and_no_more_than_we_do(quickstart, eps):
    foolbox = pytest.importorskip("foolbox")
    classifier, x, y = quickstart
    model = foolbox.JAXModel(jax.jit(lambda x: classifier.model.apply(classifier.variables, x)), (0, 1))
    attacks = [
        foolbox.attacks.LinfPGD(steps=50),
        foolbox.attacks.LinfPGD(rel_stepsize=0.25, steps=100),
        foolbox.attacks.LinfBasicIterativeAttack(rel_stepsize=1.0, steps=50),
        foolbox.attacks.LinfRepeatedAdditiveUniformNoiseAttack(repeats=10),
    ]
    theirs = classifier.predict(x) != y
    for attack in attacks:
        found = np.asarray(attack(model, jax.numpy.asarray(x), jax.numpy.asarray(y), epsilons=eps)[1])
        assert np.abs(found - x).max() <= eps + 1e-6
        theirs |= classifier.predict(found) != y
    certified = classifier.certify(x, y, eps).certified
    ours = ~certified
    result = classifier.attack(x[ours], y[ours], eps, "all")
    ours[~certified] = result.broken | ~result.correct
    print(f"eps {eps}: Foolbox leaves {(~theirs).sum()}, ours {(~ours).sum()}, certified {certified.sum()}")
    assert (theirs & (classifier.predict(x) == y)).any()
    assert not (theirs & certified).any()
    assert ours.sum() >= theirs.sum()


def test_no_attack_breaks_a_radius_of_the_quickstart_s_graph(quickstart):
    classifier, x, _ = quickstart
    run, x = runner(classifier), x[:64]
    logits, radius = run(x)
    assert np.median(radius / classifier.radius(x)) > 0.98
    assert not broken_by_search(run, x[:16], radius[:16]).any()
    # Our attacks run at twice the median radius. Each then shrinks to its own radius, or stays as a control.
    found = classifier.attack(x, None, 2 * float(np.median(radius)), restarts=1).adversarial
    reach = radius.astype(float)[:, None, None, None]
    assert (run(found)[0].argmax(axis=1) != logits.argmax(axis=1)).any()
    assert (run(toward(x, reach * np.sign(found - x)))[0].argmax(axis=1) == logits.argmax(axis=1)).all()
