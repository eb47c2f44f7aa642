"""The standard units: layers, losses, optimisers, loaders and a few classic algorithms.

The first axis is the batch, and images are (batch, height, width, channels). A unit's main input is
`x`, and its main output is `y`. Its `backward(dy)` gives its gradient unit, which has an output
`dx` for `x`, `dweights` for `weights`, and so on. `backpropagate` makes those for a whole network.
"""

from accel_sdk.units.activation import Activation, ActivationGradient
from accel_sdk.units.adam import Adam
from accel_sdk.units.arithmetic import (
    Add,
    AddGradient,
    Copy,
    CopyGradient,
    Multiply,
    MultiplyGradient,
    Normalize,
    NormalizeGradient,
)
from accel_sdk.units.attention import Attention
from accel_sdk.units.boltzmann import ContrastiveDivergence
from accel_sdk.units.columns import BlendColumns, BlendColumnsGradient, Concat, ConcatGradient
from accel_sdk.units.convolution import Conv2D, Conv2DGradient
from accel_sdk.units.deconvolution import ConvTranspose2D, ConvTranspose2DGradient
from accel_sdk.units.dense import Dense, DenseGradient
from accel_sdk.units.descent import GradientDescent
from accel_sdk.units.dropout import Dropout, DropoutGradient
from accel_sdk.units.embedding import Embedding
from accel_sdk.units.histogram import Histogram, RowHistograms
from accel_sdk.units.images import ImageLoader
from accel_sdk.units.kmeans import KMeans
from accel_sdk.units.kohonen import KohonenMap, KohonenTrainer
from accel_sdk.units.loader import BatchLoader
from accel_sdk.units.losses import CrossEntropy, MeanSquaredError, SoftmaxCrossEntropy
from accel_sdk.units.mirror import Mirror
from accel_sdk.units.normalization import BatchNorm, LayerNorm, RMSNorm
from accel_sdk.units.pooling import (
    AvgPool2D,
    AvgPool2DGradient,
    GlobalAvgPool2D,
    GlobalMaxPool2D,
    MaxPool2D,
    MaxPool2DGradient,
)
from accel_sdk.units.random import Normal, Uniform
from accel_sdk.units.resampling import Downsample, Rotate
from accel_sdk.units.schedule import ClipGradients, Schedule
from accel_sdk.units.sequential import Sequential
from accel_sdk.units.softmax import Softmax, SoftmaxGradient
from accel_sdk.units.training import backpropagate
from accel_sdk.units.views import Reshape, Transpose

__all__ = [
    "Activation",
    "ActivationGradient",
    "Adam",
    "Add",
    "AddGradient",
    "Attention",
    "AvgPool2D",
    "AvgPool2DGradient",
    "BatchLoader",
    "BatchNorm",
    "BlendColumns",
    "BlendColumnsGradient",
    "ClipGradients",
    "Concat",
    "ConcatGradient",
    "ContrastiveDivergence",
    "Conv2D",
    "Conv2DGradient",
    "ConvTranspose2D",
    "ConvTranspose2DGradient",
    "Copy",
    "CopyGradient",
    "CrossEntropy",
    "Dense",
    "DenseGradient",
    "Downsample",
    "Dropout",
    "DropoutGradient",
    "Embedding",
    "GlobalAvgPool2D",
    "GlobalMaxPool2D",
    "GradientDescent",
    "Histogram",
    "ImageLoader",
    "KMeans",
    "KohonenMap",
    "KohonenTrainer",
    "LayerNorm",
    "MaxPool2D",
    "MaxPool2DGradient",
    "MeanSquaredError",
    "Mirror",
    "Multiply",
    "MultiplyGradient",
    "Normal",
    "Normalize",
    "NormalizeGradient",
    "RMSNorm",
    "Reshape",
    "Rotate",
    "RowHistograms",
    "Schedule",
    "Sequential",
    "Softmax",
    "SoftmaxCrossEntropy",
    "SoftmaxGradient",
    "Transpose",
    "Uniform",
    "backpropagate",
]
