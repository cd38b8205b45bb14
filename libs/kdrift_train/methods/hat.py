"""HAT: Serra, Suris, Miron and Karatzoglou, "Overcoming Catastrophic Forgetting with Hard Attention", ICML 2018."""

from kdrift_train.shared.gating import GateLearning


class HAT(GateLearning):
    """Each task learns its gates, and nothing of it changes afterwards."""
