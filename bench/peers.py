"""Hashing the same files with DVC, in-toto and BagIt, each in its default way."""

import shutil
import subprocess
from pathlib import Path

from harness import Measure, command, heading, peer_environment, row, scratch, side_by_side
from shapes import SHAPES, make_files, record

PEERS = ("dvc==3.*", "in-toto==3.*", "bagit==1.*", "setuptools<81")

# in-toto's command line needs a signing key, so this calls the function with which it hashes a step's files.
IN_TOTO = "from in_toto.runlib import record_artifacts_as_dict as hash_files; hash_files(['data'])"


def beside_peers(shape: str, count: int, size: int, peers: Path) -> None:
    with scratch() as name:
        folder = Path(name)
        make_files(folder, count, size)
        (folder / "data").rename(folder / "payload")  # BagIt moves what it finds into data/
        subprocess.run([peers / "bagit.py", "--quiet", folder], check=True)

        def dvc_add() -> Measure:
            # From nothing each time: once DVC knows a file's size and mtime, it does not read it again.
            for state in (".dvc", "dvc-state"):
                shutil.rmtree(folder / state, ignore_errors=True)
            (folder / "data.dvc").unlink(missing_ok=True)
            (folder / ".dvc").mkdir()
            core = (
                f"no_scm = true\nanalytics = false\ncheck_update = false\nsite_cache_dir = {folder}/dvc-state"
            )
            (folder / ".dvc/config").write_text(f"[core]\n{core}\n")
            return command([peers / "dvc", "add", "--quiet", "--no-commit", "data"], folder)()

        contenders = {
            "`dvc add --no-commit` (MD5)": dvc_add,
            "in-toto (SHA-256)": command([peers / "python", "-c", IN_TOTO], folder),
            "`bagit.py --validate` (SHA-256 and SHA-512)": command(
                [peers / "bagit.py", "--quiet", "--validate", folder]
            ),
        }
        ours, *theirs = side_by_side(
            command(record(folder, "data"), folder), *contenders.values(), rounds=3, warm_up=False
        )
    for peer, measure in zip(contenders, theirs, strict=True):
        detail = f"{measure.seconds:.1f} s against {ours.seconds:.2f} s; "
        detail += f"{measure.megabytes:.0f} MB against {ours.megabytes:.0f} MB"
        row(f"{peer} on {shape}, to `runfacts verify`", measure.seconds / ours.seconds, "x", detail)


if __name__ == "__main__":
    peers = peer_environment("file-peers", *PEERS)
    heading("Beside DVC, in-toto and BagIt")
    for shape, (count, size) in SHAPES.items():
        beside_peers(shape, count, size, peers)
