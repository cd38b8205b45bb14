"""Tiny ImageNet (Le and Yang, 2015), in the layout of its archive. Its labelled `val` images are the test set."""

from pathlib import Path

from kdrift_core.errors import UsageError
from kdrift_train.data.image_files import image_files
from kdrift_train.data.images import DataSetSpec, ImageDataSet

SPEC = DataSetSpec("Tiny ImageNet", classes=200, channels=3, side=64)


def load_tiny_imagenet(folder: Path | None) -> ImageDataSet:
    """Read the unpacked archive `tiny-imagenet-200`, or a folder with the plain layout of the other benchmarks."""
    if folder is None or not (folder / "train").is_dir():
        raise UsageError("Tiny ImageNet is not downloaded for you. Give --data the unpacked folder tiny-imagenet-200.")
    if not (folder / "val" / "val_annotations.txt").is_file():
        return SPEC.load(folder)
    class_ids = SPEC.class_folders(folder)
    synonyms = _read_mapping(folder / "words.txt")
    annotations = _read_mapping(folder / "val" / "val_annotations.txt")
    test_files: dict[str, list[Path]] = {class_id: [] for class_id in class_ids}
    for file, class_id in annotations.items():
        if class_id not in test_files:
            raise UsageError(
                f"val_annotations.txt gives {file} the class {class_id!r}, which {folder / 'train'} lacks."
            )
        test_files[class_id].append(folder / "val" / "images" / file)
    if unlabelled := [path for path in image_files(folder / "val" / "images") if path.name not in annotations]:
        raise UsageError(f"val_annotations.txt gives {unlabelled[0]} no class. Unpack the archive again.")
    if untested := [class_id for class_id, files in test_files.items() if not files]:
        raise UsageError(f"val_annotations.txt has no image of the class {untested[0]!r}. Unpack the archive again.")
    train = SPEC.read_folders([folder / "train" / class_id / "images" for class_id in class_ids])
    test = SPEC.read_files(list(test_files.values()))
    # A class is named by the first of its comma-separated synonyms.
    names = [synonyms.get(class_id, class_id).partition(",")[0] for class_id in class_ids]
    return ImageDataSet(train, test, names)


def _read_mapping(path: Path) -> dict[str, str]:
    """Read a tab-separated file as a mapping from its first column to its second."""
    rows = (line.split("\t") for line in path.read_text(encoding="utf-8-sig").splitlines())
    return {row[0]: row[1] for row in rows if len(row) > 1}
