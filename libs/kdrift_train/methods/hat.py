"""HAT: Serra, Suris, Miron and Karatzoglou, "Overcoming Catastrophic Forgetting with Hard Attention", ICML 2018."""

from kdrift_train.shared.gating import GateLearning


class HAT(GateLearning):
    """Each task learns which units to use. Later tasks change neither its gates nor the weights that it depends on."""
