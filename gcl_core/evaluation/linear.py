"""Logistic and ridge regression for several splits at once, by preconditioned L-BFGS.

Minimises Σ loss + λ/2 ‖W‖²; the intercept is free. Shapes: s splits, n rows, d columns,
c classes, r axes. Classes come before rows so that the softmax is vectorised along the long axis.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gcl_core.compute.linalg import compute_principal_components
from gcl_core.compute.matmul import matmul_transposed, transpose_contiguous
from gcl_core.compute.runtime import Runtime
from gcl_core.evaluation.families import Family, per_split

# With no more rows than columns, the problem is solved in the rows' span if the eigendecomposition (rows³) costs less
# than the products that it saves (rows x columns): up to this many rows² per column.
MAX_SQUARED_ROWS_PER_COLUMN = 128
# An axis with less than this share of the strongest one's variance is float32's rounding error.
ROUNDING = 3e-7
PRECONDITIONED_AXES = 128
HISTORY = 8
# A split is solved once a step lowers its objective by less than this share.
TOLERANCE = 3e-4
MAX_STEPS = 500
# After a step that would raise the objective, the next one is this many times shorter.
BACKTRACKING = 4


class Spectrum(NamedTuple):
    """The leading eigenvectors (d x r) and eigenvalues (r) of xᵀx. Any split's will do for the others."""

    axes: Tensor
    variances: Tensor

    @classmethod
    def of(cls, x: Tensor) -> Spectrum:
        return cls(*compute_principal_components(x, PRECONDITIONED_AXES))


class _History:
    """L-BFGS's latest steps and the changes of the gradient over them, each of shape s x HISTORY x parameters."""

    def __init__(self, parameters: Tensor) -> None:
        self.steps, self.changes = parameters.new_zeros(2, len(parameters), HISTORY, parameters[0].numel())
        # The pairs are a ring buffer, and this one is overwritten next.
        self.oldest = 0

    def append(self, step: Tensor, change: Tensor) -> None:
        """A pair without positive curvature is stored as zeros, which have no effect."""
        is_valid = _dot(step, change) > 1e-20
        self.steps[:, self.oldest] = (step * is_valid).flatten(1)
        self.changes[:, self.oldest] = (change * is_valid).flatten(1)
        self.oldest = (self.oldest + 1) % HISTORY

    def apply_inverse_hessian(self, gradient: Tensor, precondition: Callable[[Tensor], None]) -> Tensor:
        """Run the two-loop recursion, with each loop as one triangular solve (Byrd, Nocedal and Schnabel, 1994)."""
        products = (self.steps @ self.changes.mT).roll((-self.oldest, -self.oldest), (1, 2))
        curvatures = products.diagonal(dim1=1, dim2=2)
        curvatures.masked_fill_(curvatures == 0, 1)
        vector = gradient.flatten(1)[:, None]
        alphas = torch.linalg.solve_triangular(products.mT, self._project(vector, self.steps), upper=False, left=False)
        vector = torch.baddbmm(vector, alphas.roll(self.oldest, 2), self.changes, alpha=-1)
        precondition(vector.view_as(gradient))
        right_side = curvatures[:, None] * alphas - self._project(vector, self.changes)
        corrections = torch.linalg.solve_triangular(products, right_side, upper=True, left=False)
        return vector.baddbmm_(corrections.roll(self.oldest, 2), self.steps).view_as(gradient)

    def _project(self, vector: Tensor, pairs: Tensor) -> Tensor:
        """Return the products with each of the `pairs`, oldest first."""
        return (vector @ pairs.mT).roll(-self.oldest, 2)


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return per_split(a * b)


def _in_own_span(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The rows' principal coordinates (s x n x r), each axis as a mixture of the rows (s x r x n), and its variance."""
    variances, vectors = torch.linalg.eigh((x @ x.mT).double())
    real = variances > ROUNDING * variances[:, -1:].clamp(min=1e-30)
    variances = torch.where(real, variances, 0)[:, None]
    coordinates = vectors * variances.sqrt()
    mixtures = (vectors * torch.where(real[:, None], variances.rsqrt(), 0)).mT
    return coordinates.float(), mixtures.float(), variances.float()


def working_words(rows: int, width: int, classes: int) -> int:
    """The four-byte words that one split needs: its rows, and arrays as large as its logits or its weights."""
    return 2 * rows * width + 7 * classes * rows + (2 * HISTORY + 10) * classes * width


class PenaltyPath:
    """Solutions for a falling sequence of penalties, each starting from those before."""

    def __init__(self, x: Tensor, family: Family, spectrum: Spectrum | None = None) -> None:
        """`x` is s x n x d with centred columns. The `family` has the targets."""
        _, rows, width = x.shape
        self.spectrum: Spectrum | None = None
        if rows <= width and rows**2 <= MAX_SQUARED_ROWS_PER_COLUMN * width:
            # The solution lies in the span of the rows, and there the preconditioner is diagonal.
            self.rows = x
            x, self.mixtures, self.variances = _in_own_span(x)
        else:
            self.spectrum = spectrum or Spectrum.of(x[0])
            self.variances = self.spectrum.variances
        # s x d x n. Both products are fastest with this layout.
        self.columns = transpose_contiguous(x)
        self.family = family
        intercepts = family.intercepts()
        # s x c x (d + 1): the weights, then the intercept.
        self.parameters = F.pad(intercepts[..., None], (x.shape[2], 0))
        self.earlier_solution: Tensor | None = None
        self.logits = intercepts[..., None].repeat(1, 1, rows)
        self.means = family.means(self.logits, torch.empty_like(self.logits))
        # Steps work in place: on many rows, fresh arrays cost more than the arithmetic.
        self.scratch = torch.empty_like(self.logits)
        self.loss_gradient = self._compute_loss_gradient()

    def solve(
        self, penalty: float, is_requested: Tensor, runtime: Runtime, tolerance_factor: float = 1
    ) -> tuple[Tensor, Tensor]:
        """Return weights (s x c x d) and intercepts (s x c) at `penalty`, converged for the requested splits.

        No step depends on a value that the host reads, and a converged split stays fixed.
        """
        penalties = F.pad(self.columns.new_full(self.columns.shape[1:2], penalty), (0, 1))
        history = _History(self.parameters)
        gradient = torch.addcmul(self.loss_gradient, self.parameters, penalties)
        objective = self._compute_objective(self.parameters, self.logits, self.means, penalties)
        is_active = is_requested.view(-1, 1, 1)
        damping = torch.ones_like(objective)
        # The path of solutions runs nearly straight, so the first step goes on along it. That halves the steps.
        onward = None if self.earlier_solution is None else self.parameters - self.earlier_solution
        self.earlier_solution = self.parameters.clone()
        for index in range(MAX_STEPS):
            follows_path = index == 0 and onward is not None
            if follows_path and onward is not None:
                direction = onward * is_active
            else:
                direction = history.apply_inverse_hessian(-gradient, partial(self._precondition, penalty=penalty))
                direction *= is_active
            slope = _dot(gradient, direction)
            shift = (direction[..., :-1].contiguous() @ self.columns).add_(direction[..., -1:])
            # A Newton step along the direction, in which the logits are linear.
            curvature = self.family.curvature(self.means, shift, self.scratch) + _dot(direction * penalties, direction)
            size = (-slope / (curvature + 1e-30)).clamp(min=0) * damping
            objective, is_accepted = self._try_step(direction, shift, size, objective, penalties)
            self.loss_gradient = self._compute_loss_gradient()
            previous, gradient = gradient, torch.addcmul(self.loss_gradient, self.parameters, penalties)
            history.append(size * is_accepted * direction, gradient - previous)
            if not follows_path:
                damping = torch.where(is_accepted, damping * BACKTRACKING, damping / BACKTRACKING).clamp(max=1)
                is_active = is_active & (-slope * size > tolerance_factor * TOLERANCE * objective)
            if runtime.should_check_convergence(index) and not is_active.any():
                break
        weights, intercepts = self.parameters[..., :-1], self.parameters[..., -1]
        weights = weights.clone() if self.spectrum else weights @ self.mixtures @ self.rows
        return weights, intercepts.clone()

    def _try_step(
        self, direction: Tensor, shift: Tensor, size: Tensor, objective: Tensor, penalties: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Take the step in each split where it does not raise the objective. Return the objective, and where it was."""
        parameters = torch.addcmul(self.parameters, direction, size)
        logits = torch.addcmul(self.logits, shift, size, out=shift)
        means = self.family.means(logits, self.scratch)
        trial_objective = self._compute_objective(parameters, logits, means, penalties)
        is_accepted = trial_objective <= objective
        # A weight of exactly 0 or 1 selects, and is vectorized, unlike `torch.where` on a CPU.
        weight = is_accepted.float()
        for current, trial in ((self.parameters, parameters), (self.logits, logits), (self.means, means)):
            current.lerp_(trial, weight)
        return torch.where(is_accepted, trial_objective, objective), is_accepted

    def _compute_objective(self, parameters: Tensor, logits: Tensor, means: Tensor, penalties: Tensor) -> Tensor:
        return _dot(parameters * penalties, parameters) / 2 + self.family.loss(logits, means)

    def _compute_loss_gradient(self) -> Tensor:
        residuals = torch.sub(self.means, self.family.targets, out=self.scratch)
        return torch.cat([matmul_transposed(residuals, self.columns), residuals.sum(2, keepdim=True)], 2)

    def _precondition(self, vector: Tensor, penalty: float) -> None:
        """Divides by an estimate of each class's Hessian: mean variance · xᵀx + λ."""
        curvature = self.family.variances(self.means, self.scratch).mean(2, keepdim=True).clamp(min=1e-7)
        vector[..., -1:] /= curvature * self.means.shape[2]
        weights = vector[..., :-1]
        along_axes = 1 / (curvature * self.variances + penalty)
        if self.spectrum is None:
            weights *= along_axes
            return
        # All other directions count as the weakest of the axes.
        elsewhere = 1 / (curvature * (self.variances[-1] + 1e-5 * self.variances[0]) + penalty)
        coordinates = weights.contiguous() @ self.spectrum.axes
        weights.mul_(elsewhere).add_((coordinates * (along_axes - elsewhere)) @ self.spectrum.axes.T)
