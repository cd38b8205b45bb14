"""How sure one stage is of each test sample of one task."""

import numpy as np

from kdrift_core.catalog import Options
from kdrift_core.context import Context
from kdrift_core.logits import logits_on_test
from kdrift_core.results import Result


def compute(context: Context, options: Options) -> Result:
    """The softmax over the allowed classes, at the predicted class and at the true one."""
    true, predicted = np.full((2, context.test.size), np.nan, dtype=np.float32)
    if (logits := logits_on_test(context)) is not None:
        shares = logits.cpu().double().softmax(dim=1)
        true[:] = shares.gather(1, context.targets(context.test.labels, context.stage).cpu()[:, None])[:, 0].numpy()
        predicted[:] = shares.amax(dim=1).numpy()
    return {"true_class": true, "predicted_class": predicted}
