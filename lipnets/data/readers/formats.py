"""Recognises what a folder, archive or file holds."""

from collections.abc import Callable, Sequence

from lipnets.data.io.file_tree import ARCHIVE, Tree
from lipnets.data.readers import cifar, idx, imagenet, tfds
from lipnets.data.readers.source import Source

Reader = Callable[[Tree], Source | None]

# Formats with file names of their own. They go before the readers that take any image or `.npz` file.
DISTINCTIVE: tuple[Reader, ...] = (
    idx.read,
    cifar.read_10,
    cifar.read_100,
    imagenet.read_64,
    imagenet.read_tiny,
    tfds.read,
)
# A folder with more archives than this is somebody's downloads, not one data set.
MOST_ARCHIVES = 16


def recognise(tree: Tree, readers: Sequence[Reader]) -> Source | None:
    """The first reader's find. A folder's archives are opened only if its other files are not enough."""

    def first() -> Source | None:
        return next(filter(None, (read(tree) for read in readers)), None)

    archives = tree.archives()
    if (source := first()) or not 0 < len(archives) <= MOST_ARCHIVES:
        return source
    for name in archives:
        # train.zip beside test.zip reads as train/ beside test/, and a lone archive as its contents.
        tree.mount(name, ARCHIVE.sub("/", name) if len(archives) > 1 else "")
    return first()
