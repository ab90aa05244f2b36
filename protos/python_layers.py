"""Well-known Python layers that have a compiled type, so that their nets need none of the original code."""

import copy
import re

from demitasse.protos.schema import Message

_NUMBER = r"\d+(?:\.\d+)?"
_SETTING = re.compile(r"""["']?(feat_stride|scales|ratios)["']?\s*:\s*(?:!!python/tuple\s*)?(\d+\b|\[[\d\s.,]+\])""")


def built_in(layer: Message, training: bool) -> Message:
    """A Proposal layer for Faster R-CNN's own, with the defaults of its configuration. Any other layer stays."""
    p = layer.python_param
    if (layer.type, p.module.rpartition(".")[2], p.layer) != ("Python", "proposal_layer", "ProposalLayer"):
        return layer
    if _SETTING.sub("", p.param_str).strip("{}, \t\r\n"):  # further settings belong to someone's variant of it
        return layer
    given = {name: list(map(float, re.findall(_NUMBER, text))) for name, text in _SETTING.findall(p.param_str)}
    if len(given.get("feat_stride", ())) != 1 or given["feat_stride"][0] >= 2**31:
        return layer
    proposal = copy.deepcopy(layer)
    proposal.type = "Proposal"
    proposal.ClearField("python_param")
    settings = proposal.proposal_param
    settings.feat_stride, settings.min_size = int(given["feat_stride"][0]), 16
    settings.scale.extend(given.get("scales", ()))
    settings.ratio.extend(given.get("ratios", ()))
    if training:
        settings.pre_nms_topn, settings.post_nms_topn = 12000, 2000
    return proposal
