"""The whitened space in which a pool is searched, and some of its images held there in memory."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import torch

from talisman.accel.hardware import one_thread
from talisman.data.tables import distinct, lowest_ids
from talisman.embedding.embeddings import Embeddings
from talisman.embedding.regions import Regions
from talisman.search.matching import SAMPLE_IMAGES
from talisman.selection.similarity import Whitening, unit, weakest_match

MOST_HELD = 8000  # at 46 KB each in half precision
_SHARPNESS = 20  # of the softmax that blends an image's best regions into one vector
_CHUNK = 32  # images whose regions stay in the CPU's cache


class Space:
    """Fitted once, on a `sample` of the pool. Every statistic of the pool is that sample's.

    An image has r regions of width d, and a `context`: its whitened scene, then with words its whitened view.
    """

    def __init__(self, embeddings: Embeddings, words: Embeddings | None, images: pa.Table) -> None:
        self.embeddings, self.words, self.sample = embeddings, words, lowest_ids(images, SAMPLE_IMAGES)
        stored = embeddings.read(self.sample, ["vectors", "scales", "scene"])
        self.whiten = Whitening.fit(np.concatenate(stored.dequantize()), shrinkage=0.5)
        self.whiten_scenes = Whitening.fit(stored.scene.astype(np.float32), shrinkage=1.0)
        self.sample_views = self.views_of(self.sample)
        self.whiten_views = Whitening.fit(self.sample_views, shrinkage=5.0) if words else None
        self.sample_context = self.context_of(stored.scene, self.sample_views)
        self.width = stored.scene.shape[1]
        self._shape, self._rows = stored.vectors.shape[1:], dict[str, int]()
        self._threads = embeddings.spec.hardware.threads
        self._make_room(MOST_HELD)
        self.weakest_match = weakest_match(self._regions[: len(self.hold(self.sample))])

    def views_of(self, images: pa.Table) -> np.ndarray:
        """(n, e) unit vectors that can be compared with words. Without words, e is 0."""
        if not self.words:
            return np.zeros((len(images), 0), np.float32)
        return self.words.read(images, ["scene"]).scene.astype(np.float32)

    def context_of(self, scenes: np.ndarray, views: np.ndarray) -> np.ndarray:
        """(n, d + e), from stored scene vectors and `views_of`."""
        return np.hstack(
            [self.whiten_scenes(scenes), self.whiten_views(views) if self.whiten_views else views]
        )

    def hold(self, images: pa.Table) -> np.ndarray:
        """Have the images in memory, and return their rows there. Rows from earlier calls may become void."""
        image_ids = images["image_id"].to_pylist()
        is_new = np.array([each not in self._rows for each in image_ids], bool)
        if len(self._rows) + is_new.sum() > len(self.boxes):
            self._make_room(max(MOST_HELD, len(images)))
            is_new[:] = True
        if is_new.any():
            self._load(distinct(images.filter(is_new)))
        return np.array([self._rows[each] for each in image_ids], np.int64)

    def cosines(self, rows: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """(rows, directions): each image's best region's, for (k, d) unit directions."""
        columns = self._tensor(directions).T.contiguous()
        # Copied out all at once, the rows would leave the CPU's cache before they are used.
        size = len(self._regions) if self._regions.is_cuda else 2 * _CHUNK

        @one_thread()
        def best(some: torch.Tensor) -> torch.Tensor:
            chunks = (self._regions.index_select(0, chunk) for chunk in some.split(size))
            return torch.cat([(chunk @ columns).float().amax(1) for chunk in chunks])

        parts = torch.as_tensor(rows, device=columns.device).split(8 * size)
        with one_thread(), ThreadPoolExecutor(self._threads) as threads:
            return torch.cat(list((threads.map if len(parts) > 1 else map)(best, parts))).cpu().numpy()

    def region_cosines(self, rows: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """(rows, r, directions)."""
        return (self._regions[rows] @ self._tensor(directions).T).float().cpu().numpy()

    def blend(self, rows: np.ndarray, direction: np.ndarray, sharpness: float = _SHARPNESS) -> np.ndarray:
        """(rows, d): a mean of each image's regions, weighted towards those that match the (d,) direction."""
        regions = self._regions[rows]
        weights = (sharpness * (regions @ self._tensor(unit(direction))).float()).softmax(1)
        return (weights[:, None].to(regions) @ regions)[:, 0].float().cpu().numpy()

    def region(self, rows: np.ndarray, regions: np.ndarray | slice) -> np.ndarray:
        """(rows, d): one given region of each image. A slice gives (rows, regions, d)."""
        return self._regions[rows, regions].float().cpu().numpy()

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.array(array, np.float32)).to(self._regions)

    def _make_room(self, count: int) -> None:
        """Pages that are never written take no memory."""
        self._rows.clear()
        self._regions = self.embeddings.spec.hardware.empty(count, *self._shape)
        self.boxes = np.empty((count, self._shape[0], 4), np.float16)
        self.context = np.empty((count, self.sample_context.shape[1]), np.float32)
        self.views = np.empty((count, self.sample_views.shape[1]), np.float32)

    def _load(self, images: pa.Table) -> None:
        matrix = self._tensor(self.whiten.matrix)
        offset = torch.from_numpy(self.whiten.mean @ self.whiten.matrix).to(matrix.device)

        def whiten(vectors: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
            whitened = (vectors.to(matrix) @ matrix).float().mul_(scales.to(matrix.device)).sub_(offset)
            return torch.nn.functional.normalize(whitened, dim=2).to(matrix.dtype)

        def prepare(stored: Regions) -> list[np.ndarray]:
            """The regions go as bytes, since NumPy has no bf16."""
            parts = (torch.tensor(each).split(_CHUNK) for each in (stored.vectors, stored.scales))
            regions = torch.cat(list(map(whiten, *parts)))
            return [regions.view(torch.uint8).cpu().numpy(), stored.scene, stored.boxes]

        new = slice(len(self._rows), len(self._rows) + len(images))
        regions, scenes, self.boxes[new] = self.embeddings.score(
            images, ["vectors", "scales", "scene", "boxes"], prepare
        )
        self._regions[new] = torch.from_numpy(regions).view(matrix.dtype)
        self.views[new] = self.views_of(images)
        self.context[new] = self.context_of(scenes, self.views[new])
        self._rows.update(zip(images["image_id"].to_pylist(), range(new.start, new.stop), strict=True))
