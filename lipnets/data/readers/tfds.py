"""Image classification sets that TensorFlow Datasets has prepared. Reading them needs no TensorFlow."""

import contextlib
import importlib.util
import io
import json
import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lipnets.data.arrays import check_labels, class_name, some
from lipnets.data.readers import pixels
from lipnets.data.readers.source import ROLES, Chunk, Part, Source
from lipnets.errors import UserError
from lipnets.io import cache, download, limits
from lipnets.io.file_tree import Tree
from lipnets.io.files import cache_folder
from lipnets.io.streams import reading

_NAME = re.compile(r"([a-zA-Z]\w*)(?:/(\w[\w.+-]*))?(?::(\d+\.\d+\.\d+))?", re.ASCII)
_INFO = "dataset_info.json"


def _parse(name: str) -> tuple[str, str, str]:
    if not (match := _NAME.fullmatch(name)):
        raise UserError(
            f"Write a TFDS set as tfds:NAME, tfds:NAME/CONFIG or tfds:NAME:1.2.3; got tfds:{name}."
        )
    return match[1], match[2] or "", match[3] or ""


def _newest(folder: Path, version: str) -> Path | None:
    found = [info.parent for info in folder.glob(f"{version or '*'}/{_INFO}")]
    found = [path for path in found if re.fullmatch(r"\d+\.\d+\.\d+", path.name)]
    return max(found, key=lambda path: [int(n) for n in path.name.split(".")], default=None)


def _default_config(folder: Path) -> str:
    note = folder / ".config" / "metadata.json"
    if note.is_file():
        with reading(str(note)):
            return str(json.loads(note.read_bytes())["default_config_name"])
    configs = sorted({info.parents[1].name for info in folder.glob(f"*/*/{_INFO}")})
    if len(configs) > 1:
        raise UserError(f"{folder} holds the configs {some(configs)}. Choose one: tfds:{folder.name}/CONFIG.")
    return configs[0] if configs else ""


def _roots(given: Path | None) -> list[Path]:
    usual = os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"
    return [given] if given else [cache_folder() / "tfds", Path(os.path.expanduser(usual))]


def find(name: str, given: Path | None) -> Path | None:
    """The folder of the prepared set: under `given`, or else in our cache or in TFDS's own folder."""
    dataset, config, version = _parse(name)
    for root in _roots(given):
        if (root / _INFO).is_file():
            with reading(str(root / _INFO)):
                info = json.loads((root / _INFO).read_bytes())
                held = (info["name"], info.get("configName", ""), info.get("version", ""))
            if any(wanted and wanted != got for wanted, got in zip(_parse(name), held, strict=True)):
                raise UserError(f"{root} holds the TFDS set {' '.join(filter(None, held))}, not {name}.")
            return root
        for folder in [root / dataset] + ([root] if root.name == dataset else []):
            if found := _newest(folder / (config or _default_config(folder)), version):
                return found
    return None


def prepare(name: str, given: Path | None) -> Path:
    """Has TFDS download and prepare the set, and returns its folder."""
    root = _roots(given)[0]
    missing = f"The TFDS set {name} is not prepared in {' or '.join(map(str, _roots(given)))}"
    if importlib.util.find_spec("tensorflow") is None:
        raise UserError(
            f"{missing}, and preparing it needs TensorFlow: pip install '.[tensorflow]'. Or set "
            "data.dir to a folder in which it is prepared; reading needs no TensorFlow."
        )
    import tensorflow_datasets as tfds

    # TensorFlow's first operation would take nearly all of each GPU's memory. It refuses this call only if
    # the caller has already started it.
    with contextlib.suppress(ImportError, RuntimeError):
        import tensorflow

        tensorflow.config.set_visible_devices([], "GPU")
    dataset, config, version = _parse(name)
    try:
        # tfds.builder would ask cloud storage about a name that it does not know.
        builder_class = tfds.core.registered.imported_builder_cls(dataset)
        # TFDS itself takes minutes to give up on a server.
        if builder_class.url_infos:
            download.check_reachable(next(iter(builder_class.url_infos)))
        with cache.storing(root):
            root.mkdir(parents=True, exist_ok=True)
        # TFDS installs array_record on Linux only. TensorFlow, which is here, writes the other format.
        file_format = "array_record" if importlib.util.find_spec("array_record") else "tfrecord"
        with cache.locked(root / ".lock"):
            builder = builder_class(
                data_dir=root, config=config or None, version=version or None, file_format=file_format
            )
            _supervised_keys(builder.info)
            builder.download_and_prepare()
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"{missing}, and preparing it failed: {str(error)[:500]}\nCheck the name, or prepare it on "
            f"another machine and copy its folder to {root / dataset}."
        ) from error
    return Path(builder.data_dir)


def _supervised_keys(info: Any) -> tuple[str, str]:
    """The features that hold the image and its label."""
    import tensorflow_datasets as tfds

    keys = []
    for position, kind in enumerate((tfds.features.Image, tfds.features.ClassLabel)):
        found = [key for key, feature in info.features.items() if isinstance(feature, kind)]
        if len(found) > 1:
            preferred = info.supervised_keys or ("image", "label")
            found = [key for key in found if key == preferred[position]]
        if len(found) != 1 or info.features[found[0]].np_dtype == np.float32:
            raise UserError(
                f"The TFDS set {info.name} is not for image classification: it needs an 8- or 16-bit image "
                f"and a class label per example, and has {some(list(info.features.keys()))}."
            )
        keys += found
    return keys[0], keys[1]


def _tfrecords(paths: list[Any]) -> Iterator[bytes]:
    """TFDS reads this, its default format, only through TensorFlow. A record is length, CRC, data, CRC."""
    for path in paths:
        with reading(str(path)), open(path, "rb") as file:
            while header := file.read(12):
                (size,) = struct.unpack("<Q4x", header)
                limits.check(size, limits.WHOLE_FILE_BYTES, "bytes in one record", str(path))
                data = file.read(size + 4)
                if len(data) < size + 4:
                    raise EOFError("it ends inside a record")
                yield data[:size]


def _examples(builder: Any, split: str, origin: str) -> Iterator[tuple[bytes, int]]:
    """Each encoded image and its label. Other features are never decoded, as some need TensorFlow."""
    import tensorflow_datasets as tfds
    from tensorflow_datasets.proto import tf_example_pb2

    image, label = _supervised_keys(builder.info)
    declared, count = builder.info.splits[split].num_examples, 0
    with reading(origin):
        if builder.info.file_format in (None, tfds.core.FileFormat.TFRECORD):
            records: Any = _tfrecords(builder.info.splits[split].filepaths)
        elif importlib.util.find_spec("array_record") is None:
            raise UserError(
                f"{origin} is in the ArrayRecord format, whose reader is not installed. Try pip install "
                "array-record; where that fails, delete the set's folder to have it prepared as TFRecord."
            )
        else:
            raw = builder.as_data_source(split, deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES)
            batches = (range(start, min(start + 256, declared)) for start in range(0, declared, 256))
            records = (record for batch in batches for record in raw.__getitems__(list(batch)))
        for record in records:
            features = tf_example_pb2.Example.FromString(record).features.feature
            count += 1
            yield features[image].bytes_list.value[0], features[label].int64_list.value[0]
        if count != declared:
            raise EOFError(f"it holds {count:,} of {declared:,} examples")


def _chunks(builder: Any, split: str, origin: str, channels: int, classes: int) -> Iterator[Chunk]:
    for i, (data, label) in enumerate(_examples(builder, split, origin)):
        with reading(where := f"Example {i} of {origin}"):
            image = pixels.decode(io.BytesIO(data), where, channels)
        yield Chunk(image[None], check_labels(np.array([label]), 0, classes - 1, where), where)


def read(tree: Tree) -> Source | None:
    found = tree.find(re.escape(_INFO))
    if not found or not any(re.search(r"\.(tfrecord|array_record)-\d+", name) for name in tree.sizes):
        return None
    if not (tree.path / found).is_file():
        raise UserError(f"{tree.path} holds a TFDS set, which is read only from a folder. Unpack it.")
    import tensorflow_datasets as tfds

    folder = (tree.path / found).parent
    with reading(str(folder)):
        builder = tfds.builder_from_directory(folder.absolute())
        image, label = (builder.info.features[key] for key in _supervised_keys(builder.info))
        limits.check(label.num_classes, limits.CLASSES, "classes", str(folder))
        names = tuple(map(class_name, label.names))
    parts = {}
    for split in builder.info.splits:
        origin = f"the {split} split of {folder}"
        # Sets with a hidden test split give all of its examples the label -1.
        if split in ROLES and next(_examples(builder, split, origin), (b"", -1))[1] >= 0:
            channels = 3 if image.shape[-1] == 3 else 1
            parts[ROLES[split]] = Part(_chunks(builder, split, origin, channels, len(names)))
        else:
            count = builder.info.splits[split].num_examples
            read = "only labelled train, validation and test splits are read"
            tree.warn(f"Skipping the {count:,} examples of {origin}: {read}.")
    name = builder.info.full_name.rpartition("/")[0]
    # TFDS opens the files itself.
    return Source(parts, names, "imagenet64" if name == "imagenet_resized/64x64" else name, spare=".")
