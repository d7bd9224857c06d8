import shutil
import sys

import pytest
from jobs import BUILT, ROOT, Job, execute, succeeded
from real_gpu import RealGpuJob
from standin import GpuJob

pytest.register_assert_rewrite("kernel_cases", "mpi_cases")


def pytest_addoption(parser):
    parser.addoption("--real-gpu", action="store_true", help="run the GPU tests on a real one")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--real-gpu"):
        items[:] = [i for i in items if "gpu" in i.fixturenames and "standin" not in i.keywords]
    else:
        for item in filter(lambda item: "real_gpu" in item.keywords, items):
            item.add_marker(pytest.mark.skip("it needs a GPU, and --real-gpu"))


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


@pytest.fixture
def gpu(tmp_path, pytestconfig):
    return (RealGpuJob if pytestconfig.getoption("--real-gpu") else GpuJob)(tmp_path)


@pytest.fixture(scope="session")
def compile_c(tmp_path_factory):
    def compile_c(source, name, *flags):
        output = tmp_path_factory.mktemp("c") / name
        include = f"-I{ROOT / 'runtime/include'}"
        succeeded(execute(["cc", "-O2", "-Wall", "-Werror", include, source, "-o", output, *flags]))
        return output

    return compile_c


@pytest.fixture(scope="session")
def kernel_library(compile_c):
    return compile_c(ROOT / "tests/helpers/kernels/library.c", "libkernels.so", "-shared", "-fPIC")


@pytest.fixture(scope="session")
def c_host(compile_c):
    flags = ["-std=c11", "-Wextra", f"-L{BUILT}", f"-Wl,-rpath,{BUILT}", "-lhlolink_runtime"]
    return compile_c(ROOT / "examples/host/host.c", "host", *flags)


@pytest.fixture(scope="session")
def taichi_modules(tmp_path_factory):
    """A folder of real ahead-of-time modules, which no test may change."""
    folder = tmp_path_factory.mktemp("taichi")
    succeeded(
        execute([sys.executable, ROOT / "tests/helpers/kernels/taichi_modules.py"], cwd=folder)
    )
    return folder


@pytest.fixture
def kernels(job, kernel_library):
    """Puts libkernels.so beside the job's module, and gives the declarations of its kernels."""
    shutil.copy(kernel_library, job.folder)
    conventions = {
        "xla": "scale sum_and_difference",
        "hlolink": "histogram copy describe status die nap count_threads resident_pages",
    }
    return "".join(
        f'kernel.extern @{name} {{library = "libkernels.so", convention = "{convention}"}}\n'
        for convention, names in conventions.items()
        for name in names.split()
    )
