"""Write a small model of each type:  python tests/released_models/make.py OUTPUT_DIRECTORY

Run it once for each new format version. The models of a released version are never written again.
"""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

import pandas as pd
from PIL import Image

from knn_cli import KNNClassifier
from knn_cli.cli.main import run

SHOP_TABLE = (
    "id;price;colour;class\n1;1,5 €;red;cheap\n2;-;Red;cheap\n3;2,5 €;blue;cheap\n4;80,5 €;;dear\n5;90,5 €;blue;dear\n"
)
COMMANDS = [
    "samples",
    "train films.txt -o plain.npz",
    "train shop.csv --missing - --k 1 --scale zscore -o categories.npz",
    "train films.txt --regress --label kisses --k 2 --weights distance --p 3 -o regression.npz",
    "train digits --k 1 --metric cosine -o bitmaps.npz",
    "train datingTestSet.txt --condense -o condensed.npz",
    "tune few.txt -o tuned.npz",
    "train films.txt --k 1 -o appended.npz",
    "train more.txt --append -o appended.npz",
    "train booleans.csv --k 1 --categorical flag -o booleans.npz",
    "train sparse.svm --k 1 -o libsvm.npz",
    "train texts.csv --k 1 -o text.npz",
    "train dates.csv --k 1 --use day --dates dmy -o date.npz",
    "train sizes.csv --k 1 --order size=S,M,L,XL -o ordered.npz",
    "train places.csv --k 1 --scale none -o place.npz",
    "train vectors.csv --k 1 --metric cosine -o vector.npz",
    "train wide.svm --k 1 --scale none -o sparse.npz",
    "train pictures --k 1 -o picture.npz",
    "train flags.csv --k 1 --label 2-3 -o one_hot.npz",
    "train few.txt --metric learned -o learned.npz",
    "train texts.csv --metric learned --k 1 -o learned_text.npz",
    "train visits.csv --balance --threshold ill=0.4 --group patient --id visit -o rare.npz",
    "train visits.csv --no-label --id visit --ignore patient -o unlabelled.npz",
]
INPUT_FILES = {
    "shop.csv": SHOP_TABLE,
    "booleans.csv": "flag,c,class\nTrue,x,True\ntrue,x,1\n1,y,1\nFalse,y,0\n",
    "sparse.svm": "1 1:1 3:2\n2 2:1\n",
    "more.txt": "2\t1\tcomedy\n",
    "few.txt": "".join(f"{n / 7} {n * 37 % 11} {n * 5 % 13} {'AB'[n // 30]}\n" for n in range(60)),
    "texts.csv": "message,class\n"
    + "".join(f"please refund the money for my {n} order,billing\n" for n in ("first", "second", "third", "last"))
    + "".join(f"the parcel has not arrived by {n},delivery\n" for n in ("noon", "now", "today", "Friday")),
    "dates.csv": "day,class\n01/02/2021,winter\n01/07/2021,summer\n",
    "sizes.csv": "size,class\nS,child\nXL,adult\n",
    "places.csv": "lat,lon,class\n0,179,east\n0,-150,west\n",
    "vectors.csv": 'v,class\n"[1, 0, 0]",x\n"[0, 50, 1]",y\n',
    "wide.svm": "1 1:1 150000:2\n2 2:1\n",
    "flags.csv": "x,cat,dog\n1,1,0\n9,0,1\n",
    "visits.csv": "visit,patient,fever,class\n"
    + "".join(f"v{n},p{n // 2},{36 + n / 4},{'ill' if n > 9 else 'well'}\n" for n in range(12)),
}

if __name__ == "__main__":
    output_directory = Path(sys.argv[1]).absolute()
    output_directory.mkdir()
    with tempfile.TemporaryDirectory() as scratch_directory, contextlib.chdir(scratch_directory):
        for name, text in INPUT_FILES.items():
            Path(name).write_text(text, "utf-8")
        for colour in ("red", "blue"):
            Path("pictures", colour).mkdir(parents=True)
            Image.new("RGB", (4, 3), colour).save(f"pictures/{colour}/1.png")
        for command in COMMANDS:
            assert run(command.split()) == 0
        KNNClassifier(1).fit([[0, 0], [9, 9]], [10, 9]).save("python.npz")
        durations = pd.DataFrame({"wait": pd.to_timedelta([1, 9], unit="s").as_unit("ms")})
        KNNClassifier(1).fit(durations, ["short", "long"]).save("durations.npz")
        for model_path in Path().glob("*.npz"):
            shutil.copy(model_path, output_directory)
