"""Compares detected objects with sets of exemplars: do they look alike, and which set do they belong to?"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..descriptors import COLOR_WIDTH

APPEARANCE_WIDTH = 64
_HIDDEN_WIDTH = 96
_COLOR_AXIS_COUNT = COLOR_WIDTH // 2
_MIN_DISTANCE = 0.002


def _make_perceptron(input_width: int, output_width: int, hidden_width: int = _HIDDEN_WIDTH) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(input_width, hidden_width),
        nn.GELU(),
        nn.Linear(hidden_width, hidden_width),
        nn.GELU(),
        nn.Linear(hidden_width, output_width),
    )


class ExemplarMatcher(nn.Module):
    """It sees only distances between descriptors, so it cannot memorize the training classes.

    Objects are (B, N, D) and exemplar sets (B, K, D). Every result is log odds (B, N).
    """

    def __init__(self, appearance_input_width: int, part_widths: Sequence[int]) -> None:
        """`part_widths` are those of a descriptor's parts before the learned appearance and the color."""
        super().__init__()
        self.appearance_encoder = _make_perceptron(appearance_input_width, APPEARANCE_WIDTH, 2 * APPEARANCE_WIDTH)
        self._part_widths = [*part_widths, APPEARANCE_WIDTH, COLOR_WIDTH]
        part_count = len(part_widths) + 1 + _COLOR_AXIS_COUNT
        relation_width = 3 * part_count + 1
        self.resemblance = _make_perceptron(relation_width, 1)
        self.preference = _make_perceptron(2 * relation_width + part_count, 2)

    def score_appearance(self, objects: Tensor, exemplars: Tensor) -> Tensor:
        """Return the log odds that an object of the exemplars' kind also looks like them."""
        logits: Tensor = self.resemblance(self._relate_objects(objects, exemplars))[..., 0]
        return logits.float()

    def score_against_negatives(self, objects: Tensor, exemplars: Tensor, negatives: Tensor) -> Tensor:
        """Return the log odds that `negatives`, which may show mere background, do not exclude an object."""
        return self._compare_sets(objects, exemplars, negatives)[..., 0]

    def score_against_label(self, objects: Tensor, exemplars: Tensor, others: Tensor) -> Tensor:
        """Return the log odds that an object has the label of `exemplars` instead of that of `others`."""
        forward, backward = (self._compare_sets(objects, *pair) for pair in ((exemplars, others), (others, exemplars)))
        return forward[..., 1] - backward[..., 1]

    def _compare_sets(self, objects: Tensor, first: Tensor, second: Tensor) -> Tensor:
        separation = _compress_distances(self._measure_distances(first, second).mean((1, 2)))
        relations = [self._relate_objects(objects, exemplars) for exemplars in (first, second)]
        logits: Tensor = self.preference(
            torch.cat([*relations, separation[:, None].expand(-1, objects.shape[1], -1).to(relations[0])], 2)
        )
        return logits.float()

    def _relate_objects(self, objects: Tensor, exemplars: Tensor) -> Tensor:
        """Return each object's least and mean distances to the exemplars, beside the exemplars' own spread."""
        exemplar_count = exemplars.shape[1]
        distances = self._measure_distances(objects, exemplars)
        spread = self._measure_distances(exemplars, exemplars).mean((1, 2))[:, None].expand(-1, objects.shape[1], -1)
        relations = _compress_distances(torch.cat([distances.amin(2), distances.mean(2), spread], 2))
        relations = torch.cat([relations, torch.full_like(relations[..., :1], 1 / exemplar_count)], 2)
        return relations.to(next(self.parameters()).dtype)

    def _measure_distances(self, first: Tensor, second: Tensor) -> Tensor:
        """Return squared distances (B, N, K, parts): per network part, and per color axis."""
        with torch.autocast(first.device.type, enabled=False):
            *pairs, (first_color, second_color) = zip(
                first.float().split(self._part_widths, 2), second.float().split(self._part_widths, 2), strict=True
            )
            distances = [a.square().sum(2, True) + b.square().sum(2)[:, None] - 2 * a @ b.mT for a, b in pairs]
            colors = (first_color[:, :, None] - second_color[:, None]).square().unflatten(3, (2, -1)).sum(3)
            return torch.cat([torch.stack(distances, 3).clamp(min=0), colors], 3)


def _compress_distances(distances: Tensor) -> Tensor:
    return ((distances + _MIN_DISTANCE).log() + 3) / 2
