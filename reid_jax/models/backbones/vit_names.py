"""The tensors of OpenCLIP and of Transformers' DINOv2, under timm's names."""

import numpy as np

_OPEN_CLIP = {
    "visual.proj": "final_projection",
    "visual.": "",
    "conv1.": "patch_embed.proj.",
    "class_embedding": "cls_token",
    "positional_embedding": "pos_embed",
    "transformer.resblocks.": "blocks.",
    "ln_pre.": "norm_pre.",
    "ln_post.": "norm.",
    ".ln_": ".norm",
    "in_proj_": "qkv.",
    "out_proj.": "proj.",
    "c_fc.": "fc1.",
    "c_proj.": "fc2.",
}
_TRANSFORMERS = {
    "embeddings.patch_embeddings.projection.": "patch_embed.proj.",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.": "",
    "encoder.layer.": "blocks.",
    "attention.attention.": "attn.",
    "attention.output.dense.": "attn.proj.",
    "layer_scale": "ls",
    "lambda1": "gamma",
    "layernorm.": "norm.",
}


def with_timm_names(tensors: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    if "visual.class_embedding" in tensors:
        tower = {name: tensor for name, tensor in tensors.items() if name.startswith("visual.")}
        tensors = _renamed(tower, _OPEN_CLIP)
        return tensors | {
            name: tensors[name].reshape(1, -1, tensors[name].shape[-1])
            for name in tensors.keys() & {"cls_token", "pos_embed"}
        }
    if "embeddings.mask_token" in tensors:
        tensors = _renamed(tensors, _TRANSFORMERS)
        for query in [name for name in tensors if ".query." in name]:
            parts = [query.replace("query", part) for part in ("query", "key", "value")]
            tensors[query.replace("query", "qkv")] = np.concatenate([tensors.pop(p) for p in parts if p in tensors])
    if "norm_pre.weight" in tensors and "head.weight" in tensors:  # timm keeps CLIP's projection as a classifier.
        tensors = tensors | {"final_projection": tensors["head.weight"].T}
    return {name: tensor for name, tensor in tensors.items() if not name.startswith(("mask_token", "head."))}


def _renamed(tensors: dict[str, np.ndarray], replacements: dict[str, str]) -> dict[str, np.ndarray]:
    for old, new in replacements.items():
        tensors = {name.replace(old, new): tensor for name, tensor in tensors.items()}
    return tensors
