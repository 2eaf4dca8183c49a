"""Exports a trained ResNet-18 as an int8 graph for `vta-run graph`.

Example: python export_resnet.py photos/ --out resnet18
"""

import argparse
import io
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors import SafetensorError
from safetensors.numpy import save

from quantise import Calibration, QuantisedResNet, to_int8
from reference import evaluate
from resnet import ResNet, load_image, load_resnet

GRAPH_FILE = "resnet18.graph"
WEIGHTS_FILE = "resnet18.safetensors"
INPUT_FILE = "image.npy"


def find_weights(model: str) -> Path:
    """A file, the file in a folder, or the download of a model on the Hugging Face hub."""
    path = Path(model)
    if path.is_dir():
        return path / "model.safetensors"
    if path.is_file():
        return path
    try:
        return Path(hf_hub_download(model, "model.safetensors"))
    except Exception as error:  # The hub's errors share no base class.
        raise ValueError(
            f"`{model}` is no file or folder, and its download failed: {error}"
        ) from error


def find_images(paths: list[Path]) -> list[Path]:
    """These files, and the images in these folders by name."""
    suffixes = Image.registered_extensions()
    images = []
    for path in paths:
        if path.is_dir():
            visible = (
                file for file in sorted(path.iterdir()) if not file.name.startswith(".")
            )
            images += [
                file
                for file in visible
                if suffixes.get(file.suffix.lower()) in Image.OPEN
            ]
        else:
            images.append(path)
    if not images:
        raise ValueError(f"no images in {', '.join(map(str, paths))}")
    return images


def write_whole(path: Path, contents: bytes) -> None:
    temporary = path.with_name(f".{path.name}.part")
    temporary.write_bytes(contents)
    temporary.replace(path)


def compare(network: ResNet, quantised: QuantisedResNet, paths: list[Path]) -> bytes:
    """Prints both networks' top class for each image, and returns the int8 images as `.npy`."""
    images, agreed = [], 0
    print(f"{'float':>6}{'int8':>6}  image")
    for path in paths:
        image = load_image(path)
        images.append(to_int8(image, quantised.image_exponent))
        values = evaluate(
            quantised.text, {**quantised.weights, "image": images[-1][None]}
        )
        expected, found = (
            int(network.logits(image).argmax()),
            int(values["logits"].argmax()),
        )
        agreed += expected == found
        print(f"{expected:6}{found:6}  {path.name}")
    print(f"the top class agrees on {agreed} of {len(paths)} images")
    file = io.BytesIO()
    np.save(file, np.ascontiguousarray(images))
    return file.getvalue()


def export(model: str, calibration: list[Path], inputs: list[Path], out: Path) -> None:
    network = load_resnet(find_weights(model))
    statistics = Calibration(network, map(load_image, calibration))
    quantised = QuantisedResNet(network, statistics, WEIGHTS_FILE)
    images = compare(network, quantised, inputs)
    out.mkdir(parents=True, exist_ok=True)
    write_whole(out / WEIGHTS_FILE, save(quantised.weights))
    write_whole(out / INPUT_FILE, images)
    write_whole(out / GRAPH_FILE, quantised.text.encode())
    print(f"wrote {GRAPH_FILE}, {WEIGHTS_FILE} and {INPUT_FILE} to {out}")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "images", type=Path, nargs="+", help="images or folders to calibrate on"
    )
    parser.add_argument("--out", type=Path, required=True, help="the folder to write")
    parser.add_argument(
        "--model",
        default="timm/resnet18.a1_in1k",
        help="a name on the Hugging Face hub, or a folder with model.safetensors (%(default)s)",
    )
    parser.add_argument(
        "--classify",
        type=Path,
        nargs="+",
        metavar="IMAGES",
        help=f"images or folders to compare on and put in {INPUT_FILE} (those calibrated on)",
    )
    arguments = parser.parse_args()
    try:
        calibration = find_images(arguments.images)
        inputs = find_images(arguments.classify) if arguments.classify else calibration
        export(arguments.model, calibration, inputs, arguments.out)
    except (OSError, ValueError, SafetensorError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
