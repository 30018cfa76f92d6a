"""Other libraries' networks, made fit to be oracles."""

import torch
from peer_networks import fast_reid_baseline, fast_reid_method, peer_of, timm, torchreid_model, torchvision  # noqa: F401


def unsettle(model):
    """Fresh norms and biases are constants, which would hide a mix-up."""
    torch.manual_seed(0)
    for name, tensor in model.state_dict().items():
        if tensor.ndim == 1 and tensor.is_floating_point() and len(tensor) > 1:
            is_scale = name.endswith(("weight", "running_var", "gamma"))
            tensor.copy_(torch.rand_like(tensor) * 0.2 + 0.5 if is_scale else torch.randn_like(tensor) * 0.1)
        if name.endswith("bn3.weight"):  # At full strength, 50 random residual blocks magnify rounding errors.
            tensor *= 0.5
    return model


def settle_statistics(model, images):
    """Gives batch norms the statistics of `images`, so that the input still shows at the far end of a deep network."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model.train()(images)
    return model.eval()
