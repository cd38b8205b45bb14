"""Which key of a later state dict is which of an earlier one."""

import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import parametrize, prune

from kdrift_core.network.matching.keys import match_keys

WRAPPERS = st.lists(st.sampled_from(["module", "_orig_mod", "base_model", "model", "0", "net"]), max_size=3)


def state_of_blocks():
    blocks = [nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 3)) for _ in range(3)]
    return nn.ModuleDict({"body": nn.Sequential(*blocks), "fc": nn.Linear(3, 3)}).state_dict()


@given(WRAPPERS, st.sampled_from(["", "base_layer.", "modules_to_save.default."]), st.booleans())
def test_any_wrappers_are_seen_through_in_both_directions(outer, inner, unwraps):
    plain = state_of_blocks()
    names = {".".join([*outer, key.rpartition(".")[0], inner + key.rpartition(".")[2]]): key for key in plain}
    trained = {name: plain[key] + (torch.rand(()) > 0.5) for name, key in names.items()}
    if unwraps:
        assert match_keys(trained, plain, plain) == {key: name for name, key in names.items()}
    else:
        assert match_keys(plain, trained, trained) == names


def test_of_two_copies_the_one_in_use_is_taken():
    head = torch.randn(2, 3)
    later = {"fc.original_module.weight": head, "fc.modules_to_save.default.weight": head + 1}
    in_use = ["fc.modules_to_save.default.weight"]
    assert match_keys({"fc.weight": head}, later, in_use) == {in_use[0]: "fc.weight"}


def test_pruned_and_reparametrised_weights_keep_their_identity():
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
    earlier = {key: value + 1 for key, value in model.state_dict().items()}
    prune.identity(model[0], "weight")
    parametrize.register_parametrization(model[1], "weight", nn.Identity())
    matched = match_keys(earlier, model.state_dict(), ())
    assert (matched["0.weight_orig"], matched["1.parametrizations.weight.original"]) == ("0.weight", "1.weight")


def test_a_renamed_tensor_is_known_only_by_values_that_are_no_accident():
    weight = torch.randn(3, 3)
    earlier = {"encoder.weight": weight, "encoder.bias": torch.zeros(3), "fc.weight": torch.randn(3, 3)}
    later = {"frozen.weight": weight.clone(), "frozen.bias": torch.zeros(3), "head.weight": torch.randn(3, 3)}
    assert match_keys(earlier, later, later) == {"frozen.weight": "encoder.weight"}
