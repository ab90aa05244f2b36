"""Record what timm and Transformers give for the imported ResNets. It needs those two, PyTorch and scikit-image."""

from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from PIL import Image
from skimage import data

photos = [Image.fromarray(pixels) for pixels in (data.chelsea(), data.coffee())]
crops = torch.tensor(np.array([np.asarray(photo)[50:274, 120:344] for photo in photos])).permute(0, 3, 1, 2) / 255


def normalized(mean, deviation):
    return (crops - torch.tensor(mean)[:, None, None]) / torch.tensor(deviation)[:, None, None]


with torch.no_grad():
    small = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    settings = timm.data.resolve_model_data_config(small)
    large = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    processor = transformers.AutoImageProcessor.from_pretrained("microsoft/resnet-50")
    logits = {
        "ResNet-18 crops": small(normalized(settings["mean"], settings["std"])),
        "ResNet-18 photos": small(torch.stack(list(map(timm.data.create_transform(**settings), photos)))),
        "ResNet-50 crops": large(normalized(processor.image_mean, processor.image_std)).logits,
        "ResNet-50 photos": large(**processor(photos, return_tensors="pt")).logits,
    }
np.savez(Path(__file__).with_name("original_logits.npz"), **{name: rows.numpy() for name, rows in logits.items()})
