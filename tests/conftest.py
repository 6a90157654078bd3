import string
from pathlib import Path

import pytest

import image_mask  # noqa: F401  (before any import of mmdet)

REPOSITORY = Path(__file__).resolve().parents[1]
SHARED_DATA = REPOSITORY.parent / "shared" / "data"


@pytest.fixture(scope="session")
def repository():
    return REPOSITORY


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the real data samples in ../shared/data are absent")
    return SHARED_DATA


@pytest.fixture(scope="session")
def wordnet():
    from arp.benchmark.wordnet import WordNet
    from image_mask.errors import UserError

    try:
        return WordNet()
    except UserError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module", autouse=True)
def mmdet_scope():
    from mmengine.registry import init_default_scope

    init_default_scope("mmdet")


@pytest.fixture(autouse=True)
def fresh_process_state():
    """The message hub and torch's generator are process-wide, and would leak between tests."""
    import torch
    from mmengine.logging import MessageHub

    MessageHub.get_current_instance().runtime_info.clear()
    torch.manual_seed(0)


@pytest.fixture(scope="session", autouse=True)
def full_precision():
    """A GPU's convolutions round to TF32 by default, which moves results by more than the tests allow."""
    import torch

    torch.backends.cudnn.allow_tf32 = False


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """A folder with a random two-layer BERT that spells all but a few words letter by letter."""
    import torch
    from transformers import BertConfig, BertModel, BertTokenizer

    folder = tmp_path_factory.mktemp("bert")
    letters = string.ascii_lowercase + string.digits
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *".?-()", "cat", "dog", "truck", *letters]
    words += [f"##{letter}" for letter in letters]
    BertTokenizer(vocab={word: index for index, word in enumerate(words)}).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = dict(hidden_size=32, num_hidden_layers=2, num_attention_heads=2, intermediate_size=64)
    calm = dict(hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0, initializer_range=0.3)
    BertModel(BertConfig(vocab_size=len(words), **sizes, **calm)).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def make_batch():
    """Random images of (height, width) `sizes`, with `counts` boxes each, as a data loader gives them."""
    import torch
    from mmdet.structures import DetDataSample
    from mmengine.structures import InstanceData

    def make(sizes, prompts=None, counts=None, seed=0):
        generator = torch.Generator().manual_seed(seed)
        prompts, counts = prompts or [("cat", "dog")] * len(sizes), counts or [3] * len(sizes)
        batch = dict(inputs=[], data_samples=[])
        for size, names, count in zip(sizes, prompts, counts, strict=True):
            corner, extent = torch.rand(2, count, 2, generator=generator) * torch.tensor(size[::-1]) * 0.4
            meta = dict(img_shape=size, ori_shape=size, scale_factor=(1.0, 1.0), custom_entities=True)
            sample = DetDataSample(metainfo=dict(meta, text=tuple(names)))
            sample.gt_instances = InstanceData(
                bboxes=torch.cat([corner, corner + extent + torch.tensor(size[::-1]) * 0.15], 1),
                labels=torch.randint(len(names), (count,), generator=generator),
            )
            batch["inputs"].append(torch.randint(256, (3, *size), dtype=torch.uint8, generator=generator))
            batch["data_samples"].append(sample)
        return batch

    return make


@pytest.fixture(scope="session")
def tiny_options(tiny_bert):
    """Overrides that make a gdino_mini config run in a moment, with nothing to download."""
    return {
        "model.backbone.model_name": "test_resnet",
        "model.backbone.pretrained": False,
        "model.backbone.frozen_stages": -1,
        "model.neck.in_channels": [48, 192, 96],
        "model.neck.out_channels": 64,
        "model.channels": 64,
        "model.num_queries": 20,
        "model.num_denoising": 10,
        "model.language_model.name": tiny_bert,
        "train_dataloader.dataset.pipeline.2.scale": (96, 96),
        "val_dataloader.dataset.pipeline.1.scale": (96, 96),
        "test_dataloader.dataset.pipeline.1.scale": (96, 96),
    }


@pytest.fixture(scope="session")
def build_tiny(tiny_options):
    import torch
    from mmdet.registry import MODELS

    from image_mask.engine.config import load_config

    def build(config="gdino_mini_baseline", **options):
        torch.manual_seed(0)
        options = {f"model.{key.replace('__', '.')}": value for key, value in options.items()}
        model = MODELS.build(load_config(config, tiny_options | options).model)
        model.init_weights()
        return model

    return build


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    from image_mask.data.scenes import write_scenes

    return write_scenes(tmp_path_factory.mktemp("scenes") / "data", {"train": 12, "val": 5, "test": 7})
