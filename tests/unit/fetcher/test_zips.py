"""The unpacker against `zipfile` on random zips, whole and damaged, and on those of real tools."""

import io
import os
import random
import shutil
import subprocess
import zipfile

import pytest

from fetcher import zips
from shared.errors import Refusal

pytestmark = pytest.mark.filterwarnings("ignore:Duplicate name")


class Pipe(io.BytesIO):
    """Writers cannot go back in it, so they put each size after its data."""

    def seek(self, *_):
        raise OSError


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes() if path.is_file() else None
        for path in folder.rglob("*")
    }


def random_zip(chance, entries, sizes, names="abcé"):
    buffer = chance.choice([io.BytesIO, Pipe])()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.comment = chance.choice([b"", b"a comment"])
        for _ in range(entries):
            folder = "".join(f"{name}/" for name in chance.choices(names, k=chance.randrange(4)))
            if folder and chance.random() < 0.2:
                archive.writestr(folder, "")
                continue
            info = zipfile.ZipInfo(f"{folder}{chance.randrange(entries * 5)}.txt")
            info.compress_type = chance.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
            info.extra = chance.choice([b"", b"\xfe\xca\x64\x00" + bytes(100)])
            size = chance.choice(sizes)
            with archive.open(
                info, "w", force_zip64=chance.random() < 0.2 or zipfile.ZIP64_LIMIT < 100
            ) as file:
                file.write(chance.choice([chance.randbytes, bytes])(size))
    return chance.choice([b"", b"a prefix"]) + buffer.getvalue() + chance.choice([b"", bytes(9)])


@pytest.mark.parametrize("seed", range(30))
def test_a_random_zip_unpacks_as_with_zipfile(unpack, tmp_path, monkeypatch, seed):
    chance = random.Random(seed)
    if seed % 3 == 0:
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 50)  # sizes and offsets move into the extra fields
    sizes = [0, 1, 100, 5000] * 8 + [zips.CHUNK - 1, zips.CHUNK, zips.CHUNK + 1, 3 * zips.CHUNK]
    content = random_zip(chance, chance.choice([1, 10, 150]), sizes)
    zipfile.ZipFile(io.BytesIO(content)).extractall(tmp_path / "expected")
    assert contents(unpack(content)) == contents(tmp_path / "expected")


@pytest.mark.parametrize("seed", range(5))
def test_a_damaged_zip_is_refused_or_unpacks_as_with_zipfile_or_as_it_was(unpack, tmp_path, seed):
    chance = random.Random(seed)
    whole = random_zip(chance, 4, [0, 30], names="abc")
    original, outcomes = contents(unpack(whole, "original")), set()
    for attempt in range(300):
        content = bytearray(whole)
        for _ in range(chance.randint(1, 3)):  # bytes are changed, dropped or added
            at = chance.randrange(len(content))
            content[at : at + chance.choice([1, 1, 1, 1, 0, 20])] = chance.choice(
                [b"\0", b"\xff", chance.randbytes(1)]
            )
        try:
            found = contents(unpack(content, f"ours{attempt}"))
        except Refusal as refusal:
            outcomes.add(refusal.status)
            continue
        outcomes.add(200)
        if found != original:
            zipfile.ZipFile(io.BytesIO(content)).extractall(tmp_path / f"theirs{attempt}")
            assert found == contents(tmp_path / f"theirs{attempt}"), attempt
    assert {200, 422} <= outcomes <= {200, 413, 422}


def test_a_directory_longer_than_one_read_is_walked_to_its_end(unpack):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for number in range(40):
            info = zipfile.ZipInfo(str(number))
            info.comment = b"PK\x01\x02" * (number * 400)
            archive.writestr(info, str(number))
        archive.comment = b"PK\x05\x06" + bytes(30)
    assert contents(unpack(buffer.getvalue())) == {str(n): str(n).encode() for n in range(40)}


GO = """package main
import ("archive/zip"; "os")
func main() {
    w := zip.NewWriter(os.Stdout)
    if w.AddFS(os.DirFS(".")) != nil || w.Close() != nil { os.Exit(1) }
}
"""
GIT = "git --git-dir=../git --work-tree=. -c user.name=a -c user.email=a@example.com"
TOOLS = {
    "zip": "zip -qr ../made.zip .",
    "zip without folders": "zip -qrD -9 ../made.zip .",
    "zip to a pipe": "zip -qr - . | cat > ../made.zip",
    "zip as zip64": "zip -qr -fz ../made.zip .",
    "zip with a prefix": "zip -qr - . | (echo stub; cat) > ../made.zip",
    "zip adjusted to its prefix": "zip -qr ../a.zip . && (echo stub; cat ../a.zip) > ../made.zip"
    " && zip -qA ../made.zip",
    "7z": "7z a -tzip ../made.zip .",
    "bsdtar": "bsdtar --format=zip -cf - . > ../made.zip",
    "jar": "jar cfM ../made.zip .",
    "python3": "python3 -m zipfile -c ../made.zip *",
    "go": "go run ../pack.go > ../made.zip",
    "git": f"{GIT} init -q && {GIT} add . && {GIT} commit -qm a && {GIT} archive -o ../made.zip HEAD",
}


@pytest.mark.parametrize("tool", TOOLS)
def test_the_zip_of_a_real_tool_gives_back_its_files(unpack, tmp_path, tool):
    if not shutil.which(program := tool.split()[0]):
        pytest.skip(f"needs {program}")
    (source := tmp_path / "source").joinpath("lib/deep").mkdir(parents=True)
    files = {
        "main.py": b"x = 1\n" * 99,
        "lib/empty": b"",
        "lib/deep/café 1": random.Random(1).randbytes(600_000),
    }
    for name, content in files.items():
        (source / name).write_bytes(content)
    (tmp_path / "pack.go").write_text(GO)
    environment = os.environ | {"LC_ALL": "C.UTF-8"}
    subprocess.run(TOOLS[tool], shell=True, cwd=source, env=environment, check=True, capture_output=True)
    with (tmp_path / "made.zip").open("rb") as file:
        assert zips.is_zip(file.fileno())
    assert contents(unpack((tmp_path / "made.zip").read_bytes())) == contents(source)
