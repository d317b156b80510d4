"""A pretrained image encoder as the feature extractor. Needs `pip install transformers torch`."""

import functools
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from transformers import AutoModel

import subjmap
from subjmap.arrays import Array

BATCH_SIZE = 256


class ResNetFeatures:
    """The early layers of a ResNet, pooled over a coarse grid that preserves the spatial layout."""

    def __init__(self, *, model: str = "microsoft/resnet-18", stages: int = 2) -> None:
        self.model, self.stages = model, stages

    @functools.cached_property  # The weights stay out of a saved map.
    def network(self) -> Any:
        resnet = AutoModel.from_pretrained(self.model, use_safetensors=True)
        layers = [resnet.embedder, *resnet.encoder.stages[: self.stages]]
        return torch.nn.Sequential(*layers, torch.nn.AdaptiveAvgPool2d(2)).eval()

    def fit(self, observations: Array) -> None:
        self.mean_, self.deviation_ = (
            observations[:BATCH_SIZE].mean(),
            observations[:BATCH_SIZE].std(),
        )

    @torch.inference_mode()
    def transform(self, observations: Array) -> Array:
        batches = []
        for start in range(0, len(observations), BATCH_SIZE):
            pixels = (observations[start : start + BATCH_SIZE] - self.mean_) / self.deviation_
            images = torch.from_numpy(pixels).float().permute(0, 3, 1, 2).expand(-1, 3, -1, -1)
            batches.append(self.network(images).flatten(1).numpy())
        features = np.concatenate(batches)
        # A brighter image scales the activations; their direction stays much the same.
        return features / np.linalg.norm(features, axis=1, keepdims=True)


if __name__ == "__main__":
    env = gym.make("ImageBot-v0", actions="slide", task="explore", action_noise=0.1)
    experience = subjmap.collect(env, steps=1000, seed=0)
    fitted = subjmap.SubjectiveMap(features=ResNetFeatures()).fit(experience)
    print(fitted.summary())
    print(subjmap.score(fitted.states, experience.infos["pose"][:, :2]))
