"""Other codebases' checkpoints as models. Those that are no package are rebuilt from timm's layers."""

import collections
import copy
import dataclasses
import shutil
import sys
from functools import partial

import jax
import numpy as np
import pytest
from helpers import assert_same_features, labels_of, normalised, pixels_of, reid, step_of

import reid_jax
from reid_jax import ReidError
from reid_jax.models.backbones import BACKBONES, HALVES
from reid_jax.models.backbones.vit import VisionTransformer
from reid_jax.models.layers import Compute
from reid_jax.storage.weight_files import read_weights
from reid_jax.training.terms import TermVariables


def imported(tmp_path, file, backbone, pixels, *flags, says=""):
    size = ("--height", pixels.shape[1], "--width", pixels.shape[2])
    flags += ("--backbone", backbone) if backbone else ()
    shutil.rmtree(tmp_path / "model", ignore_errors=True)
    status, _, messages = reid("import", file, "--out", tmp_path / "model", *size, *flags)
    assert status == 0 and says in messages, messages
    return reid_jax.load(tmp_path / "model", precision="float32", devices=1)


@pytest.mark.parametrize(
    ("name", "backbone", "is_zip"),
    [
        ("osnet_ain_x0_25", "osnet_ain_x0_25", False),
        ("resnet18", "resnet18", True),
        ("resnet50_fc512", "resnet50", False),
        ("pcb_p6", None, True),
    ],
)
def test_torchreid_checkpoints_embed_as_they_did(name, backbone, is_zip, torch, peers, tmp_path):
    pixels = pixels_of(112, 48)
    model = peers.unsettle(peers.torchreid_model(name, 7))
    peers.settle_statistics(model, normalised(torch, pixels))
    checkpoint = {
        "state_dict": torch.nn.DataParallel(model).state_dict(),
        "rank1": np.float32(0.9),
        "optimizer": torch.optim.Adam(model.parameters()).state_dict(),
    }
    torch.save(checkpoint, file := tmp_path / "model.pth.tar-60", _use_new_zipfile_serialization=is_zip)
    assert_same_features(imported(tmp_path, file, backbone, pixels).embed(pixels), model(normalised(torch, pixels)))


@pytest.mark.parametrize(
    ("is_agw", "pooling"),
    [(False, "GlobalAvgPool"), (True, "GeneralizedMeanPooling")],
)
def test_fast_reid_checkpoints_embed_as_they_did(is_agw, pooling, torch, peers, tmp_path):
    pixels, model = pixels_of(96, 48), peers.fast_reid_baseline(is_agw, is_agw, pooling)
    peers.settle_statistics(peers.unsettle(model).backbone, normalised(torch, pixels))
    model.heads.bottleneck[0].bias.data.zero_()
    torch.save(
        {"model": model.state_dict(), "epoch": 119, "metric": np.float64(0.9)}, file := tmp_path / "model_best.pth"
    )
    if pooling == "GlobalAvgPool":  # Nothing in this file rules out GeM with a fixed power.
        assert "--pooling average" in reid("import", file, "--backbone=resnet50", "--out", tmp_path / "unsure")[2]
        (tmp_path / "config.yaml").write_text(f"MODEL:\n  HEADS:\n    POOL_LAYER: {pooling}\n")
    ours = imported(tmp_path, file, "resnet50", pixels)
    assert ours.preprocessing.interpolation == "bicubic"
    assert_same_features(ours.embed(pixels), model.eval()(torch.tensor(pixels).float().permute(0, 3, 1, 2)))


@pytest.mark.parametrize("is_zip", [False, True])
def test_torch_files_give_tensors_and_run_nothing(torch, tmp_path, is_zip):
    def read(saved, length=None):
        torch.save(saved, path := tmp_path / "old.pth", _use_new_zipfile_serialization=is_zip)
        path.write_bytes(path.read_bytes()[:length])
        return read_weights(str(path))[0]

    whole = torch.arange(24.0).reshape(2, 3, 4)
    tensors = {"view": whole[1, :, ::2].T, "half": whole.bfloat16(), "learnt": torch.nn.Parameter(whole + 1)}
    for name, array in read(tensors).items():
        np.testing.assert_array_equal(array, tensors[name].detach().float())

    class Harmful:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    for arguments in ([tensors | {"other": Harmful()}], [tensors, -99]):
        with pytest.raises(ReidError, match="is damaged, or holds more"):
            read(*arguments)
    assert not (tmp_path / "ran").exists()
    shutil.move(shutil.make_archive(tmp_path / "first", "tar", tmp_path, "old.pth"), tmp_path / "first.pth")
    with pytest.raises(ReidError, match="first, tar format"):
        read_weights(str(tmp_path / "first.pth"))


@pytest.mark.parametrize("method", ["sbs", "mgn"])
def test_sbs_and_mgn_embed_and_lose_as_fast_reids(method, torch, peers, tmp_path):
    from fastreid.utils.events import EventStorage

    pixels, labels = pixels_of(80, 32, count=6), labels_of(np.array([0, 0, 3, 3, 6, 6]))
    images = torch.tensor(pixels).float().permute(0, 3, 1, 2)
    theirs = peers.unsettle(peers.fast_reid_method(method))
    for name, layer in theirs.named_modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.bias.data *= "bottleneck" not in name
    with EventStorage(0), torch.no_grad():
        losses = theirs.train()({"images": images.clone(), "targets": torch.tensor(labels.identity)})
        expected = theirs.eval()(images.clone())
    torch.save({"model": theirs.state_dict()}, file := tmp_path / "model_final.pth")
    ours = imported(tmp_path, file, None, pixels)
    file.unlink()
    assert_same_features(ours.embed(pixels), expected)

    config = reid_jax.recipe(f"market1501-{method}")
    config.loss.identity.smoothing *= 7 / 6  # fast-reid shares it among the wrong classes only.
    step = step_of(config, labels, pixels.shape[1:3])
    parts = ("b1", "b2", "b3", "b21", "b22", "b31", "b32", "b33")
    classifier = {
        str(n): {"kernel": getattr(theirs, f"{p}_head").weight.data.numpy().T}
        for n, p in enumerate(parts)
        if method == "mgn"
    }
    classifier = classifier or {"kernel": theirs.heads.weight.data.numpy().T}

    @jax.jit
    def our_losses(variables):
        outputs, _ = step.network.clone(compute=Compute()).apply(variables, {"pixels": pixels}, True, mutable=True)
        return {name: term(TermVariables(), outputs, labels).value for name, term in step.terms.items()}

    actual = our_losses(ours.variables | {"params": ours.variables["params"] | {"classifier": classifier}})
    for name, key in (("identity", "loss_cls"), ("triplet", "loss_triplet")):
        assert actual[name] == pytest.approx(sum(v.item() for k, v in losses.items() if key in k), rel=2e-3)


def small_resnet(torch, peers, pixels, last_stride):
    resnet = peers.unsettle(peers.torchvision.models.resnet18())
    resnet.layer4[0].conv1.stride = resnet.layer4[0].downsample[0].stride = last_stride
    resnet.fc = torch.nn.Identity()
    return peers.settle_statistics(resnet, normalised(torch, pixels))


@pytest.mark.filterwarnings("ignore:Couldn't retrieve source")
def test_the_strong_baseline_has_no_relu_in_its_stem_and_may_be_saved_whole(torch, peers, tmp_path, monkeypatch):
    pixels = pixels_of(64, 32)
    base, neck = small_resnet(torch, peers, pixels, 1), peers.unsettle(torch.nn.BatchNorm1d(512)).eval()
    neck.bias.data.zero_()
    names = ("conv1", "bn1", "maxpool", "layer1", "layer2", "layer3", "layer4")
    base = torch.nn.Sequential(collections.OrderedDict((name, getattr(base, name)) for name in names))
    whole = torch.nn.ModuleDict({"base": base, "bottleneck": neck, "classifier": torch.nn.Linear(512, 7)})
    monkeypatch.setattr(type(base.layer1[0]), "__module__", "modeling.resnet")  # Where its own blocks come from.
    for module in ("modeling", "modeling.resnet"):
        monkeypatch.setitem(sys.modules, module, peers.torchvision.models.resnet)
    torch.save(whole, file := tmp_path / "resnet18_model_120.pth", _use_new_zipfile_serialization=False)

    def pooled():
        return base(normalised(torch, pixels)).mean((2, 3))

    assert_same_features(imported(tmp_path, file, None, pixels, says="stem_relu=false").embed(pixels), neck(pooled()))
    file = file.rename(tmp_path / "resnet50_120.pth")
    assert "--codebase transreid" in reid("import", file, "--out", tmp_path / "unsure")[2]
    base.maxpool = torch.nn.MaxPool2d(2)
    ours = imported(tmp_path, file, None, pixels, "--codebase=transreid", "--feature=before")
    assert_same_features(ours.embed(pixels), pooled())


def test_layumis_baseline_sums_the_mirror_image_and_reads_its_stride(torch, peers, tmp_path):
    pixels, images = pixels_of(64, 32), normalised(torch, pixels_of(64, 32))
    block = peers.unsettle(torch.nn.Sequential(torch.nn.Linear(512, 24), torch.nn.BatchNorm1d(24))).eval()
    theirs = torch.nn.ModuleDict(
        {"model": small_resnet(torch, peers, pixels, 1), "classifier": torch.nn.ModuleDict({"add_block": block})}
    )
    torch.save({f"_orig_mod.{name}": t for name, t in theirs.state_dict().items()}, file := tmp_path / "net_last.pth")
    (tmp_path / "opts.yaml").write_text("PCB: false\nstride: 1\n")
    assert "--pooling does not apply" in reid("import", file, "--pooling=gem", "--out", tmp_path / "wrong")[2]
    expected = block(theirs.model(images)) + block(theirs.model(images.flip(3)))
    assert_same_features(imported(tmp_path, file, None, pixels, says="last stride of 1").embed(pixels), expected)


def overlapping_vit(torch, peers, monkeypatch, name, depth, **options):
    """A narrow one in place of the backbone `name`, with 5×3 patches for 64×40 images."""
    build = partial(VisionTransformer, 32, **BACKBONES[name].build.keywords | {"heads": 2, "depth": depth})
    monkeypatch.setitem(BACKBONES, name, dataclasses.replace(BACKBONES[name], build=build))
    vit = peers.timm.models.VisionTransformer(
        (80, 48), embed_dim=32, depth=depth, num_heads=2, num_classes=0, **options
    )
    vit.patch_embed.proj.stride = 12
    for parameter in vit.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return vit


def tokens_of(torch, vit, pixels):
    patches = vit.patch_embed.proj(normalised(torch, pixels, HALVES, HALVES)).flatten(2).transpose(1, 2)
    return torch.cat([vit.cls_token.expand(len(pixels), -1, -1), patches], 1) + vit.pos_embed


def embedded_with_cameras(model, pixels, cameras):
    return model.embed_rows(lambda rows: {"pixels": pixels[rows], "camera": np.int32(cameras)[rows]}, len(pixels))


def test_transreid_uses_the_copies_of_its_last_block_and_the_mean_for_an_unseen_camera(
    torch, peers, tmp_path, monkeypatch
):
    pixels, vit = pixels_of(64, 40), overlapping_vit(torch, peers, monkeypatch, "vit_tiny_patch16", 12)
    vit.sie_embed = torch.nn.Parameter(0.1 * torch.randn(6, 1, 32))
    b1, b2 = (torch.nn.Sequential(copy.deepcopy(vit.blocks[n]), copy.deepcopy(vit.norm)) for n in (0, 1))
    theirs = torch.nn.ModuleDict({"base": vit, "b1": b1, "b2": b2, "classifier": torch.nn.Linear(32, 751)})

    x = vit.blocks[:11](
        tokens_of(torch, vit, pixels) + 3 * torch.stack([*vit.sie_embed[[5, 0]], vit.sie_embed.mean(0)])
    )
    parts = [b2(x[:, [0, *run]])[:, 0] / 4 for run in ((5, 13, 6), (14, 7, 15), (8, 1, 9), (2, 10, 3))]
    torch.save(theirs.state_dict(), file := tmp_path / "transformer_120.pth")
    assert "one whole number" in reid("import", file, "--option=patch_stride=12,12", "--out", tmp_path / "unsure")[2]
    assert "patch_stride=N" in reid("import", file, "--out", tmp_path / "unsure")[2]
    ours = imported(
        tmp_path, file, "vit_tiny_patch16", pixels, "--option=patch_stride=12", says="cameras of market1501"
    )
    assert ours.architecture.cameras == tuple(f"market1501/{number}" for number in range(1, 7))
    assert_same_features(embedded_with_cameras(ours, pixels, [5, 0, -1]), torch.cat([b1(x)[:, 0], *parts], 1))


def test_clip_reid_tests_before_its_necks_and_pcl_clip_after(torch, peers, tmp_path, monkeypatch):
    options = {"pre_norm": True, "act_layer": "quick_gelu", "norm_layer": torch.nn.LayerNorm}
    pixels, vit = pixels_of(64, 40), overlapping_vit(torch, peers, monkeypatch, "clip_base_patch16", 2, **options)
    projection, cameras = 0.1 * torch.randn(32, 512), torch.randn(15, 32)
    necks = peers.unsettle(
        torch.nn.ModuleDict({"bottleneck": torch.nn.BatchNorm1d(32), "bottleneck_proj": torch.nn.BatchNorm1d(512)})
    ).eval()
    for neck in necks.values():
        neck.bias.data.zero_()
    tensors = vit.state_dict() | {"proj": projection, "cls_token": vit.cls_token[0, 0], "pos_embed": vit.pos_embed[0]}
    for timms, openais in {
        **{"patch_embed.proj": "conv1", "cls_token": "class_embedding", "pos_embed": "positional_embedding"},
        **{"norm_pre": "ln_pre", "norm.": "ln_post.", "norm": "ln_", "blocks": "transformer.resblocks"},
        **{"attn.proj": "attn.out_proj", "qkv.": "in_proj_", "fc1": "c_fc", "fc2": "c_proj"},
    }.items():
        tensors = {name.replace(timms, openais): tensor for name, tensor in tensors.items()}
    tensors = {f"image_encoder.{name}": tensor for name, tensor in tensors.items()} | necks.state_dict()
    file, stride = tmp_path / "ViT-B-16_60.pth", "--option=patch_stride=12"

    def features(side_information):
        x = tokens_of(torch, vit, pixels)
        x[:, 0] += side_information
        token = vit.norm(vit.blocks(vit.norm_pre(x)))[:, 0]
        return token, token @ projection

    torch.save(tensors, file)
    assert "--codebase pcl-clip" in reid("import", file, "--out", tmp_path / "unsure")[2]
    torch.save(tensors | {"classifier.weight": torch.zeros(7, 544)}, file)
    after = [neck(part) for neck, part in zip(necks.values(), features(0), strict=True)]
    assert_same_features(
        imported(tmp_path, file, "clip_base_patch16", pixels, stride).embed(pixels), torch.cat(after, 1)
    )

    classifiers = {name: torch.zeros(1041, 1) for name in ("classifier.weight", "classifier_proj.weight")}
    torch.save(tensors | classifiers | {"cv_embed": cameras}, file)
    assert "camera_weight=1" in reid("import", file, "--out", tmp_path / "unsure")[2]
    ours = imported(tmp_path, file, "clip_base_patch16", pixels, stride, "--option=camera_weight=1", says="msmt17")
    assert_same_features(embedded_with_cameras(ours, pixels, [9, 1, 14]), torch.cat(features(cameras[[9, 1, 14]]), 1))
