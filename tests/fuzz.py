"""Run the commands on mutated files, and report every uncaught exception.

python -m tests.fuzz TARGET SECONDS      TARGET is a key of TARGETS, such as text, json or model
"""

import contextlib
import io
import json
import os
import random
import sys
import tempfile
import time
import traceback
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from knn_cli.cli.main import run
from knn_cli.io.formats.images import IMAGE_FORMATS
from tests.io.formats.test_arrays import X, Y, encode_idx, encode_npy
from tests.io.formats.test_delimited import CSV_VARIANTS
from tests.io.formats.test_formats import ARFF
from tests.io.test_compression import COMPRESSORS

WORDS = "NA nan inf 1e999 1e-320 1e299 1,234 $ kg ２ ² ٣ \u00a0 \u2028 \ufeff id class x"
TOKENS = [
    *(bytes([byte]) for byte in b"\n\r\t ,;|\"'#%{}:.-+eE?\\0159\0\xff\x1b\x1f="),
    *(word.encode() for word in WORDS.split(" ")),
    *(b"9" * 30, b"\r\n", b'""', b"@data", b"@attribute a real\n", b"qid:", b"0:1", b"\n\n"),
    *(b"/", b"T", b"Z", b"pm", b"Apr", b"+05:30", b"0000"),
    *(b"[", b"]", b"null", b"true", b"{}", b"[]", b"\\ud800"),
]
MIXED_CSV = b"id;size;colour;class\n" + b"".join(
    b"%d;%d,5 kg;c%d;%c\n" % (index, index * 7 % 11, index % 3, 65 + index % 2) for index in range(24)
)
FEATURE_TYPES_CSV = b"when;lat;lon;v;size;note;a;b\n" + b"".join(
    b"%d/4/2021 %d:30;4%d.5;-7%d;[%d, 0.5];%c;the parcel number %d is late again today;%d;%d\n"
    % (12 + index % 3, index, index % 9, index % 4, index, b"SML"[index % 3], index, index % 2, 1 - index % 2)
    for index in range(24)
)
FEATURE_TYPE_OPTIONS = "--label 7-8 --order size=S,M,L --k 1"
LONG_CSV = b"".join(b"%d.5,%d,%c\n" % (index, index * 37 % 1000, 65 + index % 2) for index in range(300))
TEXT_SEEDS = [
    MIXED_CSV,
    LONG_CSV,
    *(text.encode() for text in CSV_VARIANTS.values() if isinstance(text, str) and len(text) < 200),
]
DESCRIPTION_TOML = b'order = ["size", 3]\nanswer = "So: {label}"\n[columns.size]\ntitle = "t"\n[labels]\nA = "a"\n'
INVALID_JSON_VALUES = [None, -1, 10**30, 0.5, float("nan"), "", "x", "\ud800", [], [[]], {}, True]
FRAME = pd.DataFrame({"size": [1.5, 2, None], "v": [[1, 2], [3, 4], [5, 6]], "colour": "c1", "class": list("ABA")})
JSON_SEEDS = [
    FRAME.to_json(orient="records", lines=True),
    FRAME.to_json(orient="records", lines=True) * 70,
    FRAME.to_json(orient="records", indent=1),
    FRAME.to_json(orient="values"),
]


def capture_bytes(write):
    """Return the bytes that `write` writes to the file that it is passed."""
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def write_zip(file):
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/1.csv", MIXED_CSV)
        archive.writestr("a/2.csv", MIXED_CSV)


IMAGE_STACK = np.arange(24, dtype=np.uint8).reshape(4, 2, 3)
ARRAY_SEEDS = [
    encode_npy(X),
    encode_npy(IMAGE_STACK),
    encode_npy(Y),
    encode_idx(IMAGE_STACK),
    capture_bytes(lambda file: np.savez(file, X, Y)),
]
IMAGE_SEEDS = [
    capture_bytes(lambda file, image_format=image_format: Image.fromarray(IMAGE_STACK).save(file, image_format))
    for image_format in IMAGE_FORMATS
]
PERIOD_FRAME = FRAME.assign(month=pd.PeriodIndex(["2021-01", None, "2021-02"], freq="M"))
IMPUTE_COMMANDS = ["impute d --k 1 -o out.parquet", "impute d --k 1 -o out.csv"]
READ_COMMANDS = ["evaluate d --k 1 --json", "predict d -m d --k 1 --keep all -o out.parquet"]
# For each target: the name of the mutated file, its valid seed contents, and the commands that read it.
TARGETS = {
    "text": (
        "d",
        TEXT_SEEDS,
        ["evaluate d --k 1", "evaluate d --k 1 --regress --label 1 --json", "predict d -m d --k 1"],
    ),
    "queries": (
        "q",
        [MIXED_CSV, b"3,5 kg;c1\n4;c2\n", b"colour,size\nc1,2.5\n", b"2.5 c0\n"],
        ["predict q -m mixed --keep all", "predict q -m mixed --explain", "evaluate mixed --test q --json"],
    ),
    "kinds": (
        "d",
        [FEATURE_TYPES_CSV],
        [
            *(
                f"{command} {FEATURE_TYPE_OPTIONS}"
                for command in ("evaluate d", "predict d -m d --explain", "inspect d --skip-bad-rows")
            ),
            *("predict d -m kinds.npz --explain --skip-bad-rows", "evaluate d -m kinds.npz --json"),
        ],
    ),
    "arff": ("d", [ARFF.encode()], ["evaluate d --k 1 --json", "predict d -m d --k 1"]),
    "sparse": (
        "d",
        [b"# c\n+1 qid:3 1:0.5 300000:2e1\n-1 2:-1 7:nan\n1\n"],
        ["evaluate d --k 1 --json", "predict d -m d --k 1 --metric cosine --explain", "inspect d --k 1"],
    ),
    "libsvm": ("d", [b"# c\n+1 qid:3 1:0.5 3:2e1\n-1 2:-1\n1\n"], ["evaluate d --k 1 --json", "predict d -m d --k 1"]),
    "bitmaps": ("b/1_1.txt", [b"011\r\n101\r\n"], ["evaluate b --k 1 --json", "predict b/1_1.txt -m b --k 1"]),
    "json": (
        "d",
        [text.encode() for text in JSON_SEEDS],
        [*READ_COMMANDS, "predict d -m mixed", "evaluate mixed --test d"],
    ),
    "arrays": (
        "d",
        ARRAY_SEEDS,
        [*READ_COMMANDS, "evaluate d --labels y --k 1", "evaluate X --labels d --k 1", "predict d -m X --labels y"],
    ),
    "labels": ("d", [pd.Series(Y).to_csv().encode(), b"y\n1\n1\n2\n2\n"], ["evaluate X --labels d --k 1"]),
    "feather": (
        "d",
        [capture_bytes(FRAME.to_feather), capture_bytes(PERIOD_FRAME.to_feather)],
        [*READ_COMMANDS, *IMPUTE_COMMANDS],
    ),
    "parquet": (
        "d",
        [capture_bytes(FRAME.to_parquet), capture_bytes(PERIOD_FRAME.to_parquet)],
        [*READ_COMMANDS, *IMPUTE_COMMANDS],
    ),
    "packed": ("d", [capture_bytes(write_zip), *(compress(MIXED_CSV) for compress in COMPRESSORS)], READ_COMMANDS),
    "pictures": ("p/1_1.png", IMAGE_SEEDS, ["evaluate p --k 1 --json", "predict p/1_1.png -m p --k 1"]),
    "description": ("w.toml", [DESCRIPTION_TOML], ["predict mixed -m mixed --describe w.toml --explain"]),
    "model": (
        "m.npz",
        [],
        ["predict mixed -m m.npz --json", "evaluate m.npz", "predict -m m.npz --row 2,c1 --explain"],
    ),
}


def mutate_bytes(rng, original):
    """Return `original` after one to eight random deletions, insertions or replacements."""
    data = bytearray(original)
    for _ in range(rng.choice([1, 1, 2, 4, 8])):
        max_start = min(len(data), rng.choice([40, 10**6]))
        start = rng.randrange(max_start + 1)
        copy_start = rng.randrange(len(data) + 1)
        copied_bytes = data[copy_start : copy_start + rng.randrange(30)]
        replacement = rng.choice([b"", rng.choice(TOKENS), rng.choice(TOKENS), copied_bytes])
        if rng.random() < 0.15:
            data = data.replace(rng.choice(TOKENS), replacement[:4])
        else:
            data[start : start + rng.choice([0, 1, 1, 3, 20, 10**6])] = replacement
    return bytes(data)


def mutate_model(rng):
    """Return a corrupt model. Most are valid archives with invalid contents, because a checksum catches the rest."""
    if rng.random() < 0.3:
        data = bytearray(Path("valid.npz").read_bytes())
        for _ in range(rng.randint(1, 4)):
            data[rng.randrange(len(data))] = rng.randrange(256)
        return bytes(data)
    arrays = dict(np.load("valid.npz"))
    if rng.random() < 0.6:
        header = json.loads(arrays["header"].item())
        replace_random_value(rng, header)
        arrays["header"] = np.array(json.dumps(header))
    else:
        name = rng.choice(list(arrays))
        arrays[name] = mutate_array(rng, arrays[name])
    return capture_bytes(lambda file: np.savez(file, **arrays))


def replace_random_value(rng, parent):
    """Replace one value, at a random depth of a JSON object or array, in place."""
    key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
    child = parent[key]
    if child and isinstance(child, dict | list) and rng.random() >= 0.2:
        replace_random_value(rng, child)
    else:
        parent[key] = rng.choice(INVALID_JSON_VALUES)


def mutate_array(rng, array):
    """Return an array with other values, another shape or another dtype."""
    dtype = rng.choice(["u8", "i1", "f2", ">f8", "c8", "?", "U1", "g"])
    constant_array = np.full(array.shape, rng.choice([np.nan, np.inf, -3, 0, 1e300, 1e-320, 200]))
    return rng.choice([constant_array, array[None], array.ravel()[1:], array.T, np.ones(array.shape, dtype)])


def run_silently(command):
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())), contextlib.redirect_stderr(io.StringIO()):
        return run(command.split())


def write_supporting_files():
    """Write the valid files and models that the commands read in addition to the mutated file."""
    contents = {
        "mixed": MIXED_CSV,
        "kinds": FEATURE_TYPES_CSV,
        "b/0_1.txt": b"010\n101\n",
        "b/0_2.txt": b"110\n101\n",
        "p/0_1.png": IMAGE_SEEDS[0],
        "X": encode_npy(X),
        "y": encode_npy(Y),
    }
    for name, content in contents.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(content)
    run_silently("train mixed -o valid.npz")
    run_silently(f"train kinds -o kinds.npz {FEATURE_TYPE_OPTIONS}")


def locate_crash(error):
    """Return `file:line` for the innermost frame in knn_cli."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "knn_cli" in frame.filename]
    return f"{Path(frames[-1].filename).name}:{frames[-1].lineno}"


def fuzz_target(target, seconds):
    """Print each distinct crash, and return their number."""
    file_name, seeds, commands = TARGETS[target]
    write_supporting_files()
    warnings.simplefilter("error", RuntimeWarning)
    rng = random.Random()
    crash_locations = set()
    statuses = []
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        content = mutate_bytes(rng, rng.choice(seeds)) if seeds else mutate_model(rng)
        Path(file_name).write_bytes(content)
        command = rng.choice(commands)
        try:
            statuses.append(run_silently(command))
        except Exception as error:
            location = locate_crash(error)
            if location not in crash_locations:
                crash_locations.add(location)
                print(f"{location}: {error!r:.150}\n    {command}: {content[:200] if seeds else ''}", flush=True)
    print(f"{target}: {len(statuses):,} runs, {statuses.count(0):,} succeeded, {len(crash_locations)} crashes")
    return len(crash_locations)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        crash_count = fuzz_target(sys.argv[1], float(sys.argv[2]))
    sys.stdout.flush()
    os._exit(crash_count)
