"""What `delay` means, and networks that have one in batches and in streams."""

import copy

import numpy as np
import pytest

import diffpc_compiler as dpc
from diffpc_compiler.frontend import format_network, parse_network
from diffpc_compiler.learning import batches, lanes
from diffpc_dsl import SourceError

RECURRENT = """
input  x: [4]
layer  h = relu(dense(x, 24) + dense(delay(h, 1), 24) + dense(delay(x, 2), 24))
output y = softmax(dense(h, 2) + 0.5 * delay(y))
learn adamw(batch=16)
prepare none
"""


def recordings(count=40, longest=12, seed=0):
    """Frames of bits, each labelled by whether its first bit differs from the frame's before."""
    random = np.random.default_rng(seed)
    ids = np.arange(count).repeat(random.integers(1, longest + 1, count))
    x = random.integers(0, 2, (len(ids), 4)).astype(np.float32)
    before = np.where(np.diff(ids, prepend=-1) == 0, np.roll(x[:, 0], 1), 0)
    return x, (x[:, 0] != before).astype(int), ids


def by_hand(weights, x):
    """`RECURRENT`'s logits for one sequence."""
    w, h, y, found = weights, np.zeros(24), np.zeros(2), []
    for t, frame in enumerate(x):
        earlier = x[t - 2] if t >= 2 else 0 * frame
        drive = w["h.weight"] @ frame + w["h.2.weight"] @ h + w["h.3.weight"] @ earlier
        h = np.maximum(drive + w["h.bias"] + w["h.2.bias"] + w["h.3.bias"], 0)
        found.append(y := w["y.weight"] @ h + w["y.bias"] + 0.5 * y)
    return np.array(found)


@pytest.fixture(scope="module")
def trained():
    model, (x, y, ids) = dpc.compile(RECURRENT), recordings(400)
    model.fit(x, y, sequence=ids, epochs=8)
    return model


@pytest.mark.parametrize(("target", "tolerance"), [("float", 1e-5), ("numba", 0.05)])
def test_a_delay_holds_what_its_layer_showed_and_is_0_at_the_start(trained, target, tolerance):
    model, (x, _, ids) = dpc.compile(RECURRENT, target), recordings(seed=1)
    model.set_weights(trained.weights)
    logits = np.concatenate([by_hand(model.weights, x[ids == k]) for k in range(40)])
    wanted = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(model.predict(x, sequence=ids), wanted, atol=tolerance)


def test_it_learns_a_task_that_needs_two_frames_which_no_memory_cannot(trained):
    x, y, ids = recordings(200, seed=1)
    assert trained.evaluate(x, y, sequence=ids).accuracy > 0.97
    plain = dpc.compile("input x: 4\nlayer h = relu(dense(x, 24))\noutput y = dense(h, 2)", "float")
    plain.fit(x, y, sequence=ids, epochs=8)
    assert plain.evaluate(x, y, sequence=ids).accuracy < 0.65


def test_rows_that_share_an_id_need_not_be_neighbours_and_ids_may_be_text(trained):
    x, _, ids = recordings()
    ages = np.arange(len(ids)) - np.searchsorted(ids, ids)
    mixed, names = np.argsort(ages, kind="stable"), np.char.add("take ", ids.astype(str))
    wanted = trained.predict(x, sequence=ids)
    assert np.array_equal(trained.predict(x[mixed], sequence=names[mixed]), wanted[mixed])


def test_a_sequence_s_outputs_do_not_depend_on_the_others(trained):
    x, _, ids = recordings(300)
    together = trained.predict(x, sequence=ids)
    for k in (0, 150, 299):
        assert np.array_equal(
            trained.predict(x[ids == k], sequence=ids[ids == k]), together[ids == k]
        )


@pytest.mark.parametrize("learn", ["adamw(batch=16)", "local"])
def test_targets_agree_on_sequences_of_unequal_length(learn):
    x, y, ids = recordings(20)
    models = [dpc.compile(RECURRENT, t, set={"learn": learn}) for t in ("reference", "numba")]
    for model in models:
        model.fit(x, y, sequence=ids, epochs=2)
    np.testing.assert_equal(*(dict(model.weights) for model in models))
    assert np.array_equal(*(model.predict(x, sequence=ids) for model in models))


@pytest.mark.parametrize("target", ["float", "reference", "numba"])
def test_a_stream_gives_the_predictions_of_a_batch(trained, target, tmp_path):
    trained.save(tmp_path / "m.safetensors")
    model, (x, y, ids) = dpc.load(tmp_path / "m.safetensors", target), recordings(6)
    with model.stream() as stream:
        stream.rate, found = 0, []
        for k in range(len(x)):
            if k and ids[k] != ids[k - 1]:
                stream.reset()
            found.append(stream.step(x[k], y[k] if k % 2 else None))
    tolerance = 1e-5 if target == "float" else 0
    np.testing.assert_allclose(found, model.predict(x, sequence=ids), rtol=0, atol=tolerance)


SUM = """
input  x: [1] in [0, 4]
layer  total = dense(x, 1, bias=false) + delay(total)
output y = dense(total, 1, bias=false)
prepare none
"""


@pytest.mark.parametrize("target", ["reference", "numba"])
def test_widening_a_format_keeps_the_past(target):
    model, x = dpc.compile(SUM, target), np.full((300, 1), 4.0)
    model.set_weights({"total.weight": [[1]], "y.weight": [[1]]})
    before, wanted = model.formats, x.cumsum(axis=0)
    with copy.copy(model).stream() as stream:
        assert np.array_equal([stream.step(frame) for frame in x], wanted)
    assert np.array_equal(model.predict(x, sequence=np.zeros(300)), wanted)
    assert model.formats.layers["total@1"].state.bits > before.layers["total@1"].state.bits


def test_each_frame_is_learnt_once_an_epoch_with_its_own_past(monkeypatch):
    """Lanes cut sequences anywhere, and a loop makes every earlier frame count."""
    model, seen = dpc.compile(SUM + "learn sgd(batch=8, lr=1e-30)", "float"), []
    model.set_weights({"total.weight": [[1]], "y.weight": [[1]]})
    ids = np.arange(5).repeat([100, 1, 37, 2, 61])
    x = np.random.default_rng(0).integers(0, 5, (len(ids), 1)).astype(np.float32)
    totals = np.concatenate([x[ids == k].cumsum(axis=0) for k in range(5)])
    learn = model.engine.learn
    monkeypatch.setattr(model.engine, "learn", lambda b, *a: seen.extend(b.rows) or learn(b, *a))
    (epoch,) = model.fit(x, totals, sequence=ids, epochs=1, check=False)
    assert sorted(seen) == list(range(len(x)))
    assert epoch.train.loss == 0


def test_lanes_start_far_enough_back_for_a_chain_of_delays():
    text = "input x: 1\nlayer a = dense(delay(x, 3), 1)\noutput y = dense(delay(a, 4) + a, 1)"
    assert lanes._reach(parse_network(text)) == 7
    assert lanes._reach(parse_network(SUM)) == lanes.RUN_UP


def test_a_run_stopped_within_an_epoch_resumes_to_the_same_bits(tmp_path, monkeypatch):
    (x, y, ids), path = recordings(60), tmp_path / "m.safetensors"
    whole, stopped, resumed = (dpc.compile(RECURRENT) for _ in range(3))
    whole.fit(x, y, sequence=ids, epochs=2)
    learn = batches.ShuffledBatches.learn_epoch

    def stopping(run, should_stop):
        if run.course.done:
            raise KeyboardInterrupt
        learn(run, lambda: run.course.done >= 4)

    with monkeypatch.context() as patch:
        patch.setattr(batches.ShuffledBatches, "learn_epoch", stopping)
        with pytest.raises(KeyboardInterrupt):
            stopped.fit(x, y, sequence=ids, epochs=2, save_to=path)
    with pytest.raises(dpc.DataError, match="another run"):
        resumed.fit(x, y, sequence=ids // 2, epochs=2, save_to=path, resume=True)
    resumed.fit(x, y, sequence=ids, epochs=2, save_to=path, resume=True)
    np.testing.assert_equal(dict(resumed.weights), dict(whole.weights))


def test_a_rectified_loop_stays_stable_where_evidence_should_add_up():
    """With no error back in time, learning would raise the loop's gain past 1."""
    random = np.random.default_rng(0)
    labels, ids = random.integers(0, 2, 300), np.arange(300).repeat(30)
    x = random.normal(0.3 * labels[ids, None], 1, (len(ids), 4))
    model = dpc.compile(RECURRENT, set={"learn.lr": 0.01, "prepare": "auto"})
    model.fit(x, labels, sequence=ids, epochs=3)
    assert model.evaluate(x, labels, sequence=ids).accuracy > 0.9
    assert np.linalg.norm(model.weights["h.2.weight"], 2) < 1.05
    assert np.isfinite(model.predict(x, sequence=0 * ids)).all()


def test_a_label_for_each_sequence_is_that_label_on_each_frame():
    x, _, ids = recordings()
    labels = np.array(["even", "odd"])[np.bincount(ids, x[:, 0]).astype(int) % 2]
    models = [dpc.compile(RECURRENT, "float") for _ in range(2)]
    for model, y in zip(models, (labels, labels[ids]), strict=True):
        model.fit(x, y, sequence=ids, epochs=1)
    np.testing.assert_equal(*(dict(model.weights) for model in models))
    frames, whole = (model.predict(x, sequence=ids, per_sequence=each) for each in (False, True))
    odds = np.bincount(ids, np.log(frames[:, 1] / frames[:, 0])) / np.bincount(ids)
    np.testing.assert_allclose(whole[:, 1], 1 / (1 + np.exp(-odds)))
    score = model.evaluate(x, labels, sequence=ids)
    assert (score.samples, score.correct) == (40, ((odds > 0) == (labels == "odd")).sum())
    assert model.evaluate(x, labels[ids], sequence=ids).samples == len(x)


def test_a_sequence_s_real_value_is_its_last_frame_s():
    model = dpc.compile(SUM, "float")
    model.set_weights({"total.weight": [[1]], "y.weight": [[1]]})
    model.history.append(dpc.Epoch(1, dpc.Score(1, 0, None), None))
    x, ids = [[1], [2], [3], [4]], ["b", "a", "b", "a"]
    assert model.predict(x, sequence=ids, per_sequence=True).tolist() == [[4], [6]]
    assert model.evaluate(x, [4, 6], sequence=ids).loss == 0


@pytest.mark.parametrize(("count", "held_out"), [(20, 40), (1, 40), (2, 40)])
def test_validation_holds_out_whole_sequences_or_the_ends_of_a_few(count, held_out):
    x, y, _ = recordings(200, longest=1)
    model, ids = dpc.compile(RECURRENT, "float"), np.arange(count).repeat(200 // count)
    (epoch,) = model.fit(x, y, sequence=ids, epochs=1, validation=0.2)
    assert (epoch.train.samples, epoch.validation.samples) == (160, held_out)
    samples = dpc.data.Samples(x, y, ids)
    rest, held = (ids[rows] for rows in dpc.data.split_indices(samples, 0.2, 0))
    assert set(rest).isdisjoint(held) == (count == 20)


def test_a_layer_that_only_a_delay_reads_hears_no_error():
    text = "input x: 4\nlayer a = relu(dense(x, 8))\noutput y = dense(delay(a), 2) + dense(x, 2)"
    model, (x, y, ids) = dpc.compile(text, "reference", set={"prepare": "none"}), recordings(10)
    before = model.weights
    model.fit(x, y, sequence=ids, epochs=1)
    changed = {name for name, w in model.weights.items() if not np.array_equal(w, before[name])}
    assert changed == {"y.weight", "y.bias", "y.2.weight", "y.2.bias"}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, x, y, ids: m.predict(x), "sequence=ids"),
        (lambda m, x, y, ids: m.fit(x, y), "sequence=ids"),
        (lambda m, x, y, ids: m.fit(x, y, sequence=ids, validation=(x, y)), "sequence=ids"),
        (lambda m, x, y, ids: m.fit(x, y, sequence=ids[1:]), "one for each frame"),
        (lambda m, x, y, ids: m.fit(x, y[1:], sequence=ids), "one for each sequence"),
        (lambda m, x, y, ids: m.fit([(x, y)], sequence=ids), "not a loader"),
        (lambda m, x, y, ids: m.predict(x, sequence=np.where(ids, ids, np.nan)), "frame 0 has no"),
    ],
)
def test_mistakes_in_sequences_are_named(call, message):
    with pytest.raises(dpc.DataError, match=message):
        call(dpc.compile(RECURRENT, "float"), *recordings())


def test_a_delay_may_read_a_later_layer_and_the_text_reads_back():
    network = parse_network("""
        input x: [1, 6, 6]
        layer a = relu(conv(x, 2, 3, padding=same) + conv(delay(b, 3), 2, 1))
        layer b = relu(conv(a, 4, 1) + 0.5 * delay(b))
        output y = dense(maxpool(delay(b, 3), 2), 2) + dense(b, 2)
    """)
    assert [(e.name, e.shape) for e in network.delays] == [("b@3", (4, 6, 6)), ("b@1", (4, 6, 6))]
    for defaults in (True, False):
        assert parse_network(format_network(network, defaults=defaults)) == network


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ("dense(x, 4) + dense(h, 4)", r"cycle(?s:.*)delay\(h, 1\)"),
        ("dense(x, 4) + delay(h, 0)", "frames"),
        ("dense(x, 4) + delay(h, 1001)", "frames"),
        ("delay(dense(x, 4), 1)", "a layer's name, not a term"),
        ("concat(x, delay(h))", "nothing settles the shape of 'h'"),
        ("dense(x, 3) + delay(x)", "one shape"),
        ("dense(x, 4) + delay(g)", "unknown layer 'g'"),
    ],
)
def test_mistakes_in_a_delay_are_named(layer, message):
    with pytest.raises(SourceError, match=message):
        parse_network(f"input x: 4\nlayer h = {layer}\noutput y = dense(h, 2)")


def test_a_loop_that_leads_to_no_output_is_unused():
    with pytest.raises(SourceError, match="'a' is never used"):
        parse_network("input x: 4\nlayer a = x + delay(a)\noutput y = dense(x, 2)")
