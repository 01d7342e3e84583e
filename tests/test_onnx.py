"""ONNX graphs against the libraries that exported them, and against ONNX's reference code."""

import random

import numpy as np
import onnx
import pytest
from checkpoint_files import write_onnx
from memory_files import EXPECTED, MEMORY, OBSERVATIONS, actions_of
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from rbench_jax import InputError
from rbench_jax.policies.budget import budgeted
from rbench_jax.policies.formats.onnx_ports import find_ports
from rbench_jax.policies.hints import Hints
from rbench_jax.policies.load import load_policy

STACKED = Hints(frame_stack=4, frame_padding="zero")


def drawn(*shape):
    return np.random.default_rng(shape).normal(0, 0.3, shape).astype(np.float32)


def model_of(nodes, inputs, outputs, **stored):
    """Nodes are (operator, inputs, outputs, attributes), with `-` for an input that is left out."""

    def ports(shapes):
        return [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, shapes[name]) for name in shapes
        ]

    made = [
        helper.make_node(op, given.replace("-", "").split(" "), results.split(), **dict(*rest))
        for op, given, results, *rest in nodes
    ]
    tensors = [numpy_helper.from_array(np.asarray(array), name) for name, array in stored.items()]
    return helper.make_model(
        helper.make_graph(made, "actor", ports(inputs), ports(outputs), tensors)
    )


def loaded(model, hints=STACKED):
    onnx.save(model, "a.onnx")
    return load_policy("a.onnx", hints)


def assert_acts_as_the_reference(model, seen, given, hints=STACKED):
    policy = loaded(model, hints)
    action, _ = policy.network(policy.parameters, seen.ravel(), None, None)
    (expected,) = ReferenceEvaluator(model).run(None, {"obs": given})
    np.testing.assert_allclose(action, expected.ravel(), atol=1e-5)


def over_a_stack(operator="GRU", gates=3, sides=1, steps=4, state="", **attributes):
    nodes = [(operator, f"obs w r b{state}", "all last", {"hidden_size": 5} | attributes)]
    weights = {"w": (5 * gates, 11), "r": (5 * gates, 5), "b": (10 * gates,)}
    stored = {name: drawn(sides, *shape) for name, shape in weights.items()}
    inputs = {"obs": [steps, 1, 11]} | ({"h": [1, 1, 5]} if state else {})
    outputs = {"all": None, "last": None} if state else {"last": None}
    return model_of(nodes, inputs, outputs, **stored)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in EXPECTED if name.endswith(".onnx")])
def test_actions_over_an_episode_match_the_exporting_library(name):
    np.testing.assert_allclose(actions_of(load_policy(MEMORY / name)), EXPECTED[name], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"operator": "LSTM", "gates": 4},
        {"operator": "RNN", "gates": 1},
        {"linear_before_reset": 0},
        {"linear_before_reset": 1},
    ],
)
def test_a_recurrent_layer_reads_a_stack(settings):
    frames = OBSERVATIONS[:4, None]
    assert_acts_as_the_reference(over_a_stack(**settings), frames, frames)


@pytest.mark.slow
def test_a_bidirectional_layer_reads_the_stack_from_both_ends():
    def last_state(model, frames):
        policy = loaded(model)
        return policy.network(policy.parameters, frames.ravel(), None, None)[0]

    model = over_a_stack(sides=2, direction="bidirectional")
    both = last_state(model, OBSERVATIONS[:4])
    for tensor in model.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor)[::-1], tensor.name))
    np.testing.assert_allclose(last_state(model, OBSERVATIONS[3::-1]), np.roll(both, 5), atol=1e-6)


@pytest.mark.slow
def test_a_convolution_over_time_gets_its_frames_last():
    nodes = [
        ("Conv", "obs k b", "a", {"pads": [2, 0], "dilations": [2]}),
        ("BatchNormalization", "a b b b var", "c"),
        ("Softsign", "c", "d"),
        ("Celu", "d", "e", {"alpha": 0.5}),
        ("HardSigmoid", "e", "f"),
        ("HardSwish", "f", "g"),
        ("LogSoftmax", "g", "h", {"axis": -1}),
        ("Tile", "h twice", "i"),
        ("ReduceL2", "i last", "j", {"keepdims": 0}),
    ]
    stored = {"k": drawn(4, 11, 2), "b": drawn(4), "var": 1 + drawn(4) ** 2}
    model = model_of(nodes, {"obs": [1, 11, 4]}, {"j": None}, twice=[1, 1, 2], last=[2], **stored)
    assert_acts_as_the_reference(model, OBSERVATIONS[:4], OBSERVATIONS[:4].T[None])


@pytest.mark.slow
def test_an_image_goes_in_as_the_graph_takes_it_once_its_scale_is_known():
    def network(scaling):
        nodes = [
            ("Transpose", "obs", "turned", {"perm": [0, 3, 1, 2]}),
            (scaling, "turned factor", "scaled"),
            ("Conv", "scaled k", "y", {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ]
        stored = {"k": drawn(2, 3, 3, 3), "factor": np.float32(255 if scaling == "Div" else 0.5)}
        return model_of(nodes, {"obs": [1, 6, 5, 3]}, {"y": None}, **stored)

    image = 255 * drawn(1, 6, 5, 3)
    assert_acts_as_the_reference(network("Div"), image.transpose(0, 3, 1, 2), image, Hints())
    assert load_policy("a.onnx").input_shape == (3, 6, 5)
    with pytest.raises(InputError, match="to 1 or to 255"):
        loaded(network("Sub"), Hints())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"steps": 1}, "would forget its state"),
        ({"state": " - h"}, "takes 4 steps at once"),
        ({"clip": 1.0}, "settings of its own"),
        ({"layout": 1}, "settings of its own"),
        ({"activations": ["Relu", "Tanh"]}, "settings of its own"),
    ],
)
def test_a_recurrent_layer_that_would_act_otherwise_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        loaded(over_a_stack(**settings), Hints())


@pytest.mark.parametrize("name", ["lstm_cell", "gru_cell"])
def test_a_cell_whose_state_was_exported_as_a_constant_is_refused(name):
    model = onnx.load(MEMORY / f"onnx/{name}.onnx")
    for port in model.graph.input[1:]:
        model.graph.initializer.append(numpy_helper.from_array(np.zeros((1, 4), "f"), port.name))
    with pytest.raises(InputError, match="would forget its state"):
        loaded(model, Hints())


@pytest.mark.slow
def test_a_layer_may_be_declared_to_have_no_memory():
    frame = OBSERVATIONS[:1, None]
    assert_acts_as_the_reference(over_a_stack(steps=1), frame, frame, Hints(frame_stack=1))


@pytest.mark.parametrize(
    ("shape", "message"), [([4, 11], "gives 4 actions at once"), ([1, 4, 4], "either axis")]
)
def test_a_batch_or_a_square_is_not_taken_for_a_stack(shape, message):
    model = model_of([("MatMul", "obs w", "y")], {"obs": shape}, {"y": None}, w=drawn(shape[-1], 3))
    with pytest.raises(InputError, match=message):
        loaded(model)


def ports_of(inputs, outputs):
    """Of a graph in which every output depends on every input. Ports are given with their sizes."""
    nodes = [("Sum", " ".join(inputs), name) for name in outputs]
    shapes = ({name: [1, size] for name, size in ports.items()} for ports in (inputs, outputs))
    with budgeted():
        return find_ports(model_of(nodes, *shapes).graph, list(inputs))


@pytest.mark.parametrize(
    ("inputs", "outputs", "states"),
    [
        ({"h_in": 8, "c_in": 8}, {"c_out": 8, "h_out": 8}, {"h_in": "h_out", "c_in": "c_out"}),
        ({"hx": 3}, {"new_hx": 3, "value": 1}, {"hx": "new_hx"}),
        ({"state.1": 3}, {"state": 3}, {"state.1": "state"}),
        ({"input_1": 8, "input_2": 6}, {"7": 6, "9": 8}, {"input_1": "9", "input_2": "7"}),
    ],
)
def test_states_are_paired_by_name_or_by_shape(inputs, outputs, states):
    ports = ports_of(inputs | {"seen": 11}, {"y": 3} | outputs)
    assert ports == ("seen", "y", states, [])


@pytest.mark.parametrize(
    ("inputs", "outputs"),
    [
        ({"h_in": 8}, {}),
        ({"a": 8, "b": 8}, {"7": 8, "9": 8}),
        ({"goal": 3}, {"7": 3}),
        ({"time": 1}, {"7": 1}),
        ({"prev_y": 3}, {"value": 1}),
        ({"before": 11}, {"obs_out": 11}),
    ],
)
def test_an_input_that_may_not_be_a_state_is_refused(inputs, outputs):
    with pytest.raises(InputError, match="named like `h_in` and `h_out`"):
        ports_of({"obs": 11} | inputs, {"y": 3} | outputs)


def test_a_cells_states_are_paired_by_its_wiring_and_not_by_their_order():
    graph = onnx.load(MEMORY / "onnx/lstm_cell.onnx").graph
    inputs = [port.name for port in graph.input]
    _, hidden, cell = (port.name for port in graph.output)
    graph.output.sort(key=lambda port: port.name == hidden)
    with budgeted():
        assert find_ports(graph, inputs).states == {inputs[1]: hidden, inputs[2]: cell}


@pytest.mark.slow
def test_an_episodes_start_is_flagged_and_a_critics_state_is_left_out():
    nodes = [
        ("Add", "count_in is_first", "count_out"),
        ("Mul", "count_out tenth", "tenths"),
        ("Add", "obs tenths", "action"),
        ("RandomNormalLike", "critic_in", "critic_out"),
    ]
    inputs = dict.fromkeys(["obs", "is_first", "count_in", "critic_in"], (1, 1))
    outputs = dict.fromkeys(["action", "count_out", "critic_out"], (1, 1))
    policy = loaded(model_of(nodes, inputs, outputs, tenth=np.float32(0.1)), Hints())
    np.testing.assert_allclose(actions_of(policy, np.zeros((3, 1), "f")), 0.1, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("nodes", "rescales"),
    [
        ([("Concat", "last obs", "both", {"axis": 1}), ("Sub", "both mean", "action")], True),
        ([("Sub", "obs last", "action")], False),
    ],
)
def test_arithmetic_on_a_state_is_not_taken_for_a_normaliser(nodes, rescales):
    nodes = [*nodes, ("Add", "obs mean", "last_out")]
    inputs = {"obs": [1, 2], "last": [1, 2]}
    model = model_of(nodes, inputs, {"action": None, "last_out": None}, mean=np.float32(0))
    assert bool(loaded(model, Hints()).evidence.built_in) == rescales


def test_a_choice_within_the_action_is_not_taken_for_the_action():
    nodes = [("ArgMax", "y", "first", {"axis": 1}), ("Concat", "first first", "a", {"axis": 1})]
    with pytest.raises(InputError, match="ArgMax is not supported"):
        load_policy(write_onnx("a.onnx", nodes, ["a"]))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lstm", "gru", "lstm_cell"])
def test_a_damaged_graph_is_loaded_or_refused_and_nothing_else(name):
    generator = random.Random(0)
    refused = 0
    for _ in range(12):
        model = onnx.load(MEMORY / f"onnx/{name}.onnx")
        node, other = generator.sample([node for node in model.graph.node if node.input], 2)
        if generator.random() < 0.5:
            node.op_type = other.op_type
        else:
            node.input[generator.randrange(len(node.input))] = generator.choice(other.input)
        try:
            loaded(model, Hints())
        except InputError:
            refused += 1
    assert refused > 6
