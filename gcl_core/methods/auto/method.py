"""`auto`: a node's position, role, features and neighborhood, in named blocks whose weights follow from the graph."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from gcl_core.compute.linalg import solve_ridge
from gcl_core.compute.matmul import matmul
from gcl_core.compute.runtime import Runtime, estimate_hop_elements
from gcl_core.data.column_groups import column_groups
from gcl_core.errors import GclError
from gcl_core.graph.device_graph import DeviceAdjacency
from gcl_core.graph.graph import Graph
from gcl_core.methods.auto.blocks import BLOCKS, SMOOTHED_AXES, Signals
from gcl_core.methods.auto.content import EMPHASIS, MAX_TRAINING_NODES, MIN_AXES, Content
from gcl_core.methods.auto.context import Context
from gcl_core.methods.auto.mixing import LANDMARKS_PER_AXIS, Landmarks, Projection, Weighting
from gcl_core.methods.auto.position import contrast, spectral_start
from gcl_core.methods.auto.ramps import Ramps
from gcl_core.methods.auto.settings import AutoArchitecture, AutoPropagate, AutoTrain, BlockFactors, settings_for
from gcl_core.methods.auto.weights import LANDMARKS, Evidence, block_weights, landmark_weights
from gcl_core.methods.base import Footprint, Method, Range, Training
from gcl_core.methods.dkgccl.method import DKGCCL
from gcl_core.methods.dkgccl.settings import DKGCCLPropagate
from gcl_core.methods.known_nodes import KnownNodes
from gcl_core.ops.aggregation import NeighborAggregator
from gcl_core.ops.degree_profile import DEGREE_PROFILE_DIM
from gcl_core.ops.node_tensors import copy_node_table, find_zero_rows, map_all_nodes, sum_row_chunks
from gcl_core.ops.tensors import make_empty_buffer
from gcl_core.pipeline.stages.partition import Communities
from gcl_core.settings import Values
from gcl_core.training.weights import node_buffers

if TYPE_CHECKING:
    from gcl_core.data.shape import Shape

SMOOTHNESS_AXES = 8
EXPECTATION_PENALTY = 0.1
ROLE_AXES = 32
REGION_AXES = 16
# Of a known node, beside its vector.
KNOWN_WORDS = 6
# Twice as many gained 0.1 points on validation, and moved old vectors further.
UPDATE_STEPS = 2


class Auto(Method):
    """It is made in three steps, none of which sees a label.

    1. `initialise` finds the features' axes and a rough position, and measures the `Evidence`.
    2. `fit` contrasts the position against the edges, and the content against communities and across edges.
    3. The first `embed` calibrates how the blocks (`blocks.py`) are weighted (`weights.py`) and mixed (`mixing.py`).

    After that nothing is taken from a graph as a whole, so a node's vector depends on its surroundings alone.
    """

    train_settings = AutoTrain
    architecture_settings = AutoArchitecture
    propagate_settings = AutoPropagate
    prepare = DKGCCL.prepare
    needs_features = False
    calibrates = True
    embeds_parts = True
    works_in_team = True
    by_node = ("strongest_axes",)
    reads_x_as_of = True
    always = {"train.lr": 0.005, "train.dropout": 0.3}
    search_space = {
        **{name: values for name, values in DKGCCL.search_space.items() if not name.startswith("propagate.")},
        "train.position_tau": Range(0.1, 0.6, step=0.1),
        **{f"propagate.{name}": [0.25, 1, 4] for name in ("position", "role", "content", "far_community", LANDMARKS)},
    }
    ablations = {
        "blocks": {f"no {name}": {f"propagate.{name}": 0} for name in BlockFactors.model_fields},
        "training": {"no steps": {"train.epochs": 0}},
    }

    def __init__(self, features: int, architecture: AutoArchitecture) -> None:
        super().__init__(features, architecture)
        self.input_scaling = "none"
        # Its vectors are the positions.
        self.known = KnownNodes()
        # Of the known nodes, as they are before training.
        self.strongest_axes = make_empty_buffer()
        self.number_ramps = Ramps()
        self.role_ramps = Ramps()
        self.content = Content(features, architecture)
        self.context = Context(self.content.width, architecture.axes)
        self.landmarks = Landmarks()
        self.weighting = Weighting()
        self.projection = Projection()
        # Features x columns, with a 1 where a feature is that column of the group.
        self.number_picker = make_empty_buffer()
        self.role_picker = make_empty_buffer()
        self.roc_auc = nn.Buffer(torch.zeros(()))
        self.smoothness = nn.Buffer(torch.zeros(()))
        self.content_gains = nn.Buffer(torch.ones(self.content.width))
        # Linear maps from a node's own features to what nodes like it have.
        self.expected_surroundings = make_empty_buffer()
        self.expected_position = make_empty_buffer()

    @property
    def evidence(self) -> Evidence:
        has_numbers, has_content = self.number_picker.numel() > 0, bool(self.content.is_own.any())
        return Evidence(has_numbers, has_content, float(self.roc_auc), float(self.smoothness))

    @property  # type: ignore[misc]
    def local_width(self) -> int:
        content = self.content.width + 2 * self.content.encoded_width if self.content.encoded_axes.numel() else 0
        return self.role_picker.shape[-1] + self.number_ramps.width + content

    def initialise(self, graph: Graph, runtime: Runtime) -> None:
        groups = column_groups(graph)
        self.number_picker, self.role_picker = (_picker(group, self.device) for group in (groups.numbers, groups.roles))
        vectors, roc_auc = spectral_start(DeviceAdjacency(graph.adjacency, runtime), self.architecture.position_dim)
        self.roc_auc.fill_(roc_auc)
        self.known.remember(graph, vectors)
        self.strongest_axes = copy_node_table(vectors[:, :REGION_AXES], runtime)
        signals = Signals(self, graph, 0, runtime)
        self.role_ramps.fit(signals.sampled(signals.degree_profile), ROLE_AXES, plain_weight=0)
        if groups.numbers.any():
            sample = matmul(signals.get_inputs(signals.sample), self.number_picker)
            self.number_ramps.fit(sample, max(MIN_AXES, 2 * self.architecture.axes), plain_weight=1)
        if groups.content.any():
            self.content.is_own.copy_(torch.from_numpy(groups.content))
            self.content.initialise(self._content_sample(signals))
            self._broadcast_state(runtime)
            self.smoothness.fill_(self._smoothness(signals))
        self._broadcast_state(runtime)

    def _broadcast_state(self, runtime: Runtime) -> None:
        """Adopt the main process's fit. Each has fitted the same sample, but machines may round differently."""
        if runtime.process_group.size > 1:
            by_node = node_buffers(self)
            runtime.process_group.broadcast(
                *(tensor for name, tensor in self.state_dict().items() if name not in by_node)
            )

    def _content_sample(self, signals: Signals) -> Tensor:
        has_content = self.has_content(signals.graph)[:, 0].cpu().numpy()
        is_wanted = has_content[signals.sample]
        nodes = signals.sample[is_wanted]
        return signals.get_inputs(nodes)

    def _smoothness(self, signals: Signals) -> Tensor:
        """The slope of the neighbours' mean on the node's own value, over the smoother half of the leading axes."""
        own = signals.lent(signals.from_features(lambda x: self.content.on_axes(x)[:, :SMOOTHNESS_AXES]))
        products, squares = (
            sum_row_chunks(lambda left, right: (left * right).sum(0), own, other, runtime=signals.runtime)
            for other in (signals.aggregator.aggregate_mean(own), own)
        )
        slopes = products / squares.clamp(min=1e-20)
        return slopes.topk(max(1, len(slopes) // 2)).values.mean()

    def fit(self, graph: Graph, structure: Communities | None, settings: AutoTrain, runtime: Runtime) -> Training:
        evidence = self.evidence
        signals = Signals(self, graph, 0, runtime)
        vectors, tau = self.known.vectors, settings.position_tau
        losses = contrast(vectors, signals.aggregator, settings.epochs, tau, runtime, resumable=True)
        if evidence.has_content and settings.epochs:
            assert structure is not None
            if evidence.smooth_share:
                content = signals.lent(signals.from_features(self.content.on_axes))
                smoothed = signals.aggregator.aggregate_multi_hop(content, hop_count=2)
                self.context.fit(content, smoothed, graph.adjacency, settings.epochs, replace(runtime, checkpoint=None))
                del content, smoothed
            del signals
            community_losses = self.content.fit(graph, structure, settings, runtime)
            # The two losses share no weight, so their sum is what falls. `train.patience` may end the second early.
            losses = [first + second for first, second in zip(losses, community_losses, strict=False)]
        return Training(losses, {"chosen": _described(evidence)})

    def update(self, graph: Graph, settings: Values, runtime: Runtime) -> None:
        """A few steps from where the positions were. All else stays, and so does the space."""
        aggregator, found = NeighborAggregator(graph, runtime), self.known.trust(graph)
        self.strongest_axes = axes = found.look_up(self.strongest_axes, runtime)
        unplaced = find_zero_rows(axes, runtime)
        axes[unplaced] = aggregator.mean.propagate_to_rows(axes, unplaced).to(axes.device)
        vectors = self.known.place(aggregator, lambda: found)
        vectors[torch.from_numpy(np.flatnonzero(~aggregator.has_edges))] = 0
        steps = min(UPDATE_STEPS, settings["train.epochs"])
        contrast(vectors, aggregator, steps, settings["train.position_tau"], runtime)
        self.known.remember(graph, vectors)

    def embed(self, graph: Graph, structure: object, settings: AutoPropagate, runtime: Runtime) -> Tensor:
        signals = Signals(self, graph, settings.hops, runtime)
        weights = block_weights(self.evidence, settings)
        near_landmarks = landmark_weights(self.evidence, settings) if LANDMARKS in weights else {}
        if not near_landmarks:
            weights.pop(LANDMARKS, None)
        if not weights:
            raise GclError(
                "Every block that this graph has is set to 0, or has only those to work on. Give one a weight."
            )
        # The pipeline sees to it that the first call has the training graph; see `Method.calibrates`.
        calibrating = not self.projection.axes.numel()
        if calibrating:
            self._calibrate_signals(signals)
        blocks = {name: block(signals) for name, block in BLOCKS.items() if name in weights}

        def with_landmarks(rows: dict[str, Tensor]) -> list[Tensor]:
            landmarks = {LANDMARKS: self.landmarks([rows[name] for name in near_landmarks])} if near_landmarks else {}
            return [(rows | landmarks)[name] for name in weights]

        if calibrating:
            sample = {name: signals.sampled(block) for name, block in blocks.items()}
            if near_landmarks:
                count = LANDMARKS_PER_AXIS * self.architecture.axes
                self.landmarks.fit([sample[name] for name in near_landmarks], [*near_landmarks.values()], count)
            self.weighting.fit(rows := with_landmarks(sample), list(weights.values()))
            self.projection.fit(self.weighting(rows), settings.width)
            self._broadcast_state(runtime)
        del signals

        def mix_blocks(*chunks: Tensor) -> Tensor:
            return self.projection(self.weighting(with_landmarks(dict(zip(blocks, chunks, strict=True)))))

        shape = graph.num_nodes, settings.width
        return map_all_nodes(mix_blocks, *blocks.values(), shape=shape, runtime=runtime, width=len(self.weighting.mean))

    def _calibrate_signals(self, signals: Signals) -> None:
        """What depends on the trained weights."""
        sample, evidence, runtime = signals.sample, self.evidence, signals.runtime
        if evidence.has_content:
            self.content.calibrate(self._content_sample(signals))
            self._broadcast_state(runtime)
            own = torch.cat([signals.sampled(part) for part in signals.content], 1)
            far = signals.sampled(signals.far_encoded)
            self.expected_surroundings = solve_ridge(own - own.mean(0), far, EXPECTATION_PENALTY)
            if self.content.scaling == "row_sum":
                deviations = signals.sampled(signals.content.plain).std(0, correction=0)
                self.content_gains.copy_(deviations ** ((1 - EMPHASIS) / (1 + EMPHASIS)))
        if evidence.has_content or evidence.has_numbers:
            own = self.local(signals.get_inputs(sample))
            vectors = self.known.vectors[sample].to(self.device)
            weights = solve_ridge(own - own.mean(0), vectors, EXPECTATION_PENALTY)
            intercept = vectors.mean(0) - own.mean(0) @ weights
            self.expected_position = torch.cat([weights, intercept[None]])

    def numbers(self, inputs: Tensor) -> Tensor:
        return self.number_ramps(matmul(inputs, self.number_picker))

    def role_columns(self, inputs: Tensor) -> Tensor:
        return (
            matmul(inputs, self.role_picker)
            if self.role_picker.numel()
            else torch.empty(inputs.shape[0], 0, device=self.device)
        )

    def local(self, inputs: Tensor) -> Tensor:
        parts = [self.role_columns(inputs)]
        if self.number_picker.numel():
            parts.append(self.numbers(inputs))
        if self.content.encoded_axes.numel():
            parts += self.content(inputs)
        return torch.cat(parts, 1)

    def position_from_features(self, inputs: Tensor) -> Tensor:
        return torch.addmm(self.expected_position[-1], self.local(inputs), self.expected_position[:-1])

    def has_content(self, graph: Graph) -> Tensor:
        """Nodes x 1: whether the node's type has such columns."""
        flags = torch.ones(graph.num_nodes, 1, dtype=torch.bool, device=self.device)
        for node_type in graph.types:
            assert graph.spec is not None
            flags[node_type.rows] = self.content.is_own[graph.spec.get_type_columns(node_type.name)].any()
        return flags

    def remarks(self, graph: Graph) -> list[str]:
        return self.known.remarks(graph)

    @classmethod
    def needs_structure(cls, shape: Shape) -> bool:
        return shape.content > 0

    @classmethod
    def derived_settings(cls, shape: Shape) -> Values:
        return settings_for(shape)

    @classmethod
    def footprint(cls, shape: Shape, train: AutoTrain, propagate: AutoPropagate) -> Footprint:
        """The blocks that need the edges are held whole, beside the signals that they come from."""
        nodes, position = shape.nodes, train.position_dim
        wide = max(MIN_AXES, 2 * train.axes)
        plain = min(shape.features, wide) if shape.content else 0
        content = 2 * plain + 5 * train.axes if shape.content else 0
        numbers = min(5 * shape.numbers, wide) + 2 * min(5 * shape.numbers, train.axes)
        blocks = 2 * position + 2 * REGION_AXES + SMOOTHED_AXES + DEGREE_PROFILE_DIM + numbers + content
        encoder = nodes * (position + REGION_AXES + KNOWN_WORDS)
        sides = 2 * shape.edge_words
        hops = max(
            estimate_hop_elements(nodes, position, copies=2),
            estimate_hop_elements(nodes, max(plain, SMOOTHED_AXES), copies=3),
        )
        sample = replace(shape, nodes=min(nodes, MAX_TRAINING_NODES))
        community = DKGCCL.footprint(sample, train, DKGCCLPropagate()).training if shape.content else 0
        return Footprint(
            width=propagate.width,
            training=sides + max(hops, community),
            embedding=sides + hops,
            training_arrays=encoder + 2 * shape.edges + 2 * nodes * max(position, plain),
            embedding_arrays=encoder + 2 * shape.edges + nodes * (blocks + propagate.width),
            encoder=encoder,
        )


def _picker(columns: np.ndarray, device: torch.device) -> Tensor:
    return (torch.arange(len(columns))[:, None] == torch.from_numpy(np.flatnonzero(columns))).float().to(device)


def _described(evidence: Evidence) -> str:
    text = f"A rough position tells held-out edges with ROC-AUC {evidence.roc_auc:.2f}"
    text += f", so it has {evidence.trust:.0%} of its weight." if evidence.trust < 1 else "."
    if evidence.has_content:
        text += f" Neighbours' content is alike by {evidence.smoothness:.2f}."
    return text
