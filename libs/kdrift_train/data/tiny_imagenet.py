"""Tiny ImageNet (Le and Yang, 2015), in the layout of its archive. Its labelled `val` images are the test set."""

from pathlib import Path

from kdrift_core.errors import UsageError
from kdrift_train.data.image_files import image_files
from kdrift_train.data.images import Images, Source

SOURCE = Source("Tiny ImageNet", classes=200, channels=3, side=64)


def load_tiny_imagenet(folder: Path | None) -> Images:
    """From the unpacked `tiny-imagenet-200`, or from the plain layout of the other benchmarks."""
    if folder is None or not (folder / "train").is_dir():
        raise UsageError("Tiny ImageNet is not downloaded for you. Give --data the unpacked folder tiny-imagenet-200.")
    if not (folder / "val" / "val_annotations.txt").is_file():
        return SOURCE.load(folder)
    ids, words = SOURCE.class_folders(folder), _second_column(folder / "words.txt")
    test: dict[str, list[Path]] = {each: [] for each in ids}
    annotations = _second_column(folder / "val" / "val_annotations.txt")
    for file, each in annotations.items():
        if each not in test:
            raise UsageError(f"val_annotations.txt gives {file} the class {each!r}, which {folder / 'train'} lacks.")
        test[each].append(folder / "val" / "images" / file)
    if unlabelled := [path for path in image_files(folder / "val" / "images") if path.name not in annotations]:
        raise UsageError(f"val_annotations.txt gives {unlabelled[0]} no class. Unpack the archive again.")
    if untested := [each for each, files in test.items() if not files]:
        raise UsageError(f"val_annotations.txt has no image of the class {untested[0]!r}. Unpack the archive again.")
    train = SOURCE.read_folders([folder / "train" / each / "images" for each in ids])
    return Images(train, SOURCE.read_files(list(test.values())), [words.get(i, i).partition(",")[0] for i in ids])


def _second_column(path: Path) -> dict[str, str]:
    rows = (line.split("\t") for line in path.read_text(encoding="utf-8-sig").splitlines())
    return {row[0]: row[1] for row in rows if len(row) > 1}
