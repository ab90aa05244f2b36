"""Well-known architectures, with the layer names and shapes of their published Caffe weights.

Path("deploy.prototxt").write_text(str(models.resnet50(batch=8)))
training = models.lenet(data=[models.database("train_db", 64, "train", scale=1 / 256)])
"""

from demitasse.models.builder import Model, database, windows
from demitasse.models.chains import alexnet, caffenet, rcnn, vgg16
from demitasse.models.inception import googlenet
from demitasse.models.mobile import mobilenet_v1, mobilenet_v2
from demitasse.models.residual import resnet18, resnet34, resnet50, resnet101, resnet152, torch_resnet18, torch_resnet50
from demitasse.models.small import cifar10_full, cifar10_quick, lenet

__all__ = [
    "MODELS",
    "Model",
    "alexnet",
    "caffenet",
    "cifar10_full",
    "cifar10_quick",
    "database",
    "googlenet",
    "lenet",
    "mobilenet_v1",
    "mobilenet_v2",
    "rcnn",
    "resnet18",
    "resnet34",
    "resnet50",
    "resnet101",
    "resnet152",
    "torch_resnet18",
    "torch_resnet50",
    "vgg16",
    "windows",
]

MODELS: dict[str, Model] = {name: model for name in __all__ if isinstance(model := globals().get(name), Model)}
