"""Runs XLA's real CUDA compiler, from the environments that `scripts/setup.sh long` makes."""

from dataclasses import dataclass
from pathlib import Path

from jobs import HELPERS, ROOT, RUNTIME, execute
from standin import package

VERSIONS = ["0.10", "0.11", "newest"]


@dataclass
class Compiler:
    """The JAX of one version with its CUDA plugin, and a folder to work in."""

    version: str
    folder: Path

    @property
    def python(self):
        return ROOT / f".venv/cuda-{self.version}/bin/python"

    def run(self, *arguments):
        """Runs its Python, which borrows the package and `ptxas` from the tests' own."""
        borrowed = self.folder / "packages/hlolink"
        if not borrowed.exists():
            borrowed.parent.mkdir()
            borrowed.symlink_to(package("hlolink"))
        env = {
            "PYTHONPATH": f"{borrowed.parent}:{ROOT / 'tools/src/host'}",
            "JAX_PLATFORMS": "cpu",
            "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1",
            "XLA_FLAGS": f"--xla_gpu_cuda_data_dir={package('nvidia') / 'cuda_nvcc'}",
        }
        return execute([self.python, *arguments], env, deadline=900, cwd=self.folder)

    def compile(self, files):
        """By each file's stem, the folder of XLA's dumps, or else why it did not compile."""
        outcomes, pending = {}, list(files)
        while pending:
            done = self.run(HELPERS / "compile_for_h100.py", RUNTIME, "dumps", *pending)
            while pending:
                name = pending.pop(0).stem
                dump = self.folder / "dumps" / name
                assert dump.exists(), done.stderr
                if not (dump / "outcome").exists():
                    outcomes[name] = f"XLA ended the process:\n{done.stderr[-5000:]}"
                    break
                outcomes[name] = (dump / "outcome").read_text() or dump
        return outcomes
