"""Encode images beside the engine's loop, once for all ranks, before their request is admitted."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import torch
from vllm.config import VllmConfig
from vllm.multimodal.inputs import MultiModalFeatureSpec, MultiModalKwargsItem
from vllm.outputs import RequestError
from vllm.utils.cache import LRUCache
from vllm.v1.request import Request

from vllm_spyre.adapter.engine.outputs import failure
from vllm_spyre.adapter.startup.config import deployment_of
from vllm_spyre.device.models.image_embeds import EncodedImage

ENCODED = "image_embeds"
CACHE_BYTES = 2**27


class Images:
    def __init__(self, config: VllmConfig) -> None:
        from vllm_spyre.device.models.vision import Tower

        deployment = deployment_of(config)
        self._tower = Tower(deployment, config.model_config.hf_config)
        threads = max(deployment.threads // 2, 1)  # the rest keep running streams going
        self._pool = ThreadPoolExecutor(1, "images", torch.set_num_threads, (threads,))
        self._jobs: dict[str, Future[None]] = {}
        # By the image's hash. Only the pool's one thread uses it, so an image is never encoded twice at once.
        self._cache: LRUCache[str, torch.Tensor] = LRUCache(CACHE_BYTES, getsizeof=lambda tensor: tensor.nbytes)

    def ready(self, request: Request, failures: dict[str, RequestError]) -> bool:
        """Starts the work when first asked. Only the head of the queue is, which bounds the memory."""
        if not request.mm_features:
            return True
        if request.request_id not in self._jobs:
            self._jobs[request.request_id] = self._pool.submit(self._encode, request.mm_features)
        job = self._jobs[request.request_id]
        if job.done() and (error := job.exception()):
            failures[request.request_id] = failure(f"An image could not be encoded: {error}")
            return False
        return job.done()

    def busy(self) -> bool:
        return not all(job.done() for job in self._jobs.values())

    def forget(self, request_id: str) -> None:
        if job := self._jobs.pop(request_id, None):
            job.cancel()

    def _encode(self, features: Sequence[MultiModalFeatureSpec]) -> None:
        for feature in features:
            if ENCODED in feature.data:  # from an earlier input of a streaming request
                continue
            embeddings = self._embeddings(feature)
            if len(embeddings) != (wanted := feature.mm_position.get_num_embeds()):
                raise ValueError(f"it gave {len(embeddings)} embeddings for {wanted} places")
            feature.data = MultiModalKwargsItem({ENCODED: replace(feature.data["pixel_values"], data=embeddings)})

    def _embeddings(self, feature: MultiModalFeatureSpec) -> torch.Tensor:
        embeddings = self._cache.get(feature.identifier)
        if embeddings is None:
            embeddings = self._tower.encode(feature.data.get_data())
            with suppress(ValueError):  # it is larger than the cache
                self._cache[feature.identifier] = embeddings
        return embeddings


def encoded(features: Sequence[MultiModalFeatureSpec]) -> list[EncodedImage]:
    """What a worker receives. An image within a prefix hit comes with no data, and needs none."""
    found = []
    for feature in features:
        if feature.data is not None:
            place = feature.mm_position
            offsets = torch.arange(place.length) if place.is_embed is None else place.is_embed.nonzero()[:, 0]
            found.append(EncodedImage(place.offset + offsets, feature.data[ENCODED].data))
    return found
