"""Sets each class's prototype to the mean of its present features, as iCaRL does (Rebuffi et al., 2017).

The rows of a cosine classifier count as prototypes too.
"""

from collections import defaultdict

import torch
from torch.nn import functional

from kdrift_core.analyses.repair.linear_head import step_inputs
from kdrift_core.analyses.repair.problem import Fit, Problem, Remedy
from kdrift_core.analyses.repair.weights import Weights
from kdrift_core.errors import NotApplicableError
from kdrift_core.network.execute import Network
from kdrift_core.network.inspect.state_keys import source_keys
from kdrift_core.network.steps import Ref

SAMPLES_PER_TASK = 500
_NO_PROTOTYPES = "The network does not end by comparing features with a stored row for each class."


def fit(problem: Problem) -> Fit:
    """If the stored prototypes have length 1, so do the new ones."""
    by_row = defaultdict(list)
    for task, network in problem.networks():
        step, argument, key = _comparison(network)
        samples = task.some_samples(SAMPLES_PER_TASK, problem.options.seed)
        features = step_inputs(network, samples, step, argument)
        if features.shape[1] != network.state[key].shape[1]:
            raise NotApplicableError(_NO_PROTOTYPES)
        for target in samples.targets.unique().tolist():
            by_row[task.names[key], network.columns[target]].append(features[samples.targets == target])

    changes: Weights = {name: problem.weights[name].clone() for name, _ in by_row}
    for (name, row), parts in by_row.items():
        mean = torch.cat(parts).mean(dim=0)
        has_unit_length = abs(float(problem.weights[name][row].norm()) - 1) < 0.01
        changes[name][row] = functional.normalize(mean, dim=0) if has_unit_length else mean
    return Fit(changes)


def _comparison(network: Network) -> tuple[int, int, str]:
    """The last step that reads a stored matrix, which of its arguments holds the features, and the matrix's key."""
    program = network.program
    for index in reversed(program.order):
        step = program.steps[index]
        fixed = [source for source in step.inputs if source not in program.per_batch]
        keys = {key for source in fixed for key in source_keys(network, source) if network.state[key].ndim > 1}
        if not keys:
            continue
        key, *other_keys = keys
        matrix = network.state[key]
        features = [place for place, arg in enumerate(step.args) if isinstance(arg, Ref) and arg.step not in fixed]
        has_bias = step.name == "linear" and len(fixed) > 1
        has_row_for_each_class = matrix.ndim == 2 and matrix.is_floating_point() and len(matrix) > max(network.columns)
        if has_row_for_each_class and len(features) == 1 and not other_keys and not has_bias:
            return index, features[0], key
        break
    raise NotApplicableError(_NO_PROTOTYPES)


REMEDY = Remedy(fit, quick=True)
