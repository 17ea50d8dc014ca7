"""Choose the device, and find out before any work whether this PyTorch can run on it."""

import logging
import os
import re
import warnings

import torch

from cocge_pyg.errors import CocgeError, reason

logger = logging.getLogger(__name__)

_CHOICES = "Give auto, cpu, cuda or cuda:N."
_OLDEST_OF_CU126, _NEWEST_OF_CU126 = (5, 0), (9, 0)


class _UnusableGpuError(CocgeError):
    """There is a GPU, but this PyTorch cannot run on it."""


def choose_device(name: str) -> torch.device:
    """The device that ``auto``, ``cpu``, ``cuda`` or ``cuda:N`` stands for in this process.

    ``auto`` is CUDA where that works, and otherwise the CPU, with a warning if there is a GPU that cannot be used.
    Under ``torchrun`` each process takes the GPU of its local rank.
    """
    if name == "auto":
        try:
            return _automatic_device()
        except _UnusableGpuError as error:
            logger.warning("Using the CPU. %s", error)
            return torch.device("cpu")
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise CocgeError(f"Unknown device {name!r}. {_CHOICES}") from error
    if device.type == "cpu":
        return torch.device("cpu")
    if device.type != "cuda":
        raise CocgeError(f"The device {name!r} is not supported. {_CHOICES}")
    return _own_gpu(device.index or 0, _count_gpus())


def _automatic_device() -> torch.device:
    count = _count_gpus()
    if count == 0:
        return torch.device("cpu")
    # The processes of a job must agree on the kind of device, so one bad card sends all to the CPU.
    for index in range(min(count, _local_processes())):
        _check_kernels(index)
    return _own_gpu(0, count)


def _own_gpu(first: int, count: int) -> torch.device:
    processes, rank = _local_processes(), int(os.environ.get("LOCAL_RANK", "0"))
    if count == 0 and torch.version.cuda is None:
        raise CocgeError(
            f"There is no device cuda:{first}: PyTorch {torch.__version__} is built without CUDA. "
            "Install a build with CUDA (see docs/devices.md), or use --device cpu."
        )
    if processes > 1 and first not in (0, rank):
        raise CocgeError(
            f"--device cuda:{first} names one GPU for {processes} processes. "
            "Give --device cuda, and choose the cards with CUDA_VISIBLE_DEVICES."
        )
    index = first or rank
    if index >= count:
        cure = "Start no more processes than there are GPUs, or use" if processes > 1 and count else "Use"
        raise CocgeError(f"There is no device cuda:{index}: PyTorch finds {count} GPUs. {cure} --device cpu.")
    _check_kernels(index)
    return torch.device("cuda", index)


def _local_processes() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


def _count_gpus() -> int:
    # PyTorch reports a driver that it cannot use only in a warning, and only once.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return torch.cuda.device_count()
    complaints = [str(warning.message) for warning in caught if "CUDA" in str(warning.message)]
    # Later calls still find the cards, since counting them asks the driver's management library.
    if complaints or torch.cuda.device_count():
        raise _driver_error(reason(RuntimeError(complaints[0] if complaints else "CUDA does not start")))
    return 0


def _driver_error(cause: str) -> _UnusableGpuError:
    other_build = "" if (torch.version.cuda or "").startswith("12.") else f", or run: {_install('cu126')}"
    return _UnusableGpuError(
        f"PyTorch {torch.__version__}, built for CUDA {torch.version.cuda}, cannot use the NVIDIA driver "
        f"({cause.partition('. ')[0]}). Check nvidia-smi and update the driver{other_build or '.'}"
    )


def _check_kernels(index: int) -> None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # PyTorch's own warning says the same in twenty lines, and goes on.
            card, capability = torch.cuda.get_device_name(index), torch.cuda.get_device_capability(index)
    except RuntimeError as error:
        raise _driver_error(reason(error)) from error
    # AMD's builds have names such as gfx90a, and their own rules.
    built = [arch for arch in torch.cuda.get_arch_list() if arch.startswith(("sm_", "compute_"))]
    if not built or any(_runs_on(arch, capability) for arch in built):
        return
    if capability < _OLDEST_OF_CU126:
        cure = "No build of PyTorch 2.8 or later has them. Use --device cpu."
    else:
        cure = f"Run: {_install('cu126' if capability <= _NEWEST_OF_CU126 else 'cu130')}"
    raise _UnusableGpuError(
        f"PyTorch {torch.__version__} has no kernels for the {card} (sm_{capability[0]}{capability[1]}), "
        f"only for {', '.join(built)}. {cure}"
    )


def _runs_on(arch: str, capability: tuple[int, int]) -> bool:
    """Machine code (sm) runs on later cards of its generation, and PTX (compute) on all later cards."""
    match = re.fullmatch(r"(sm|compute)_(\d+)(\d)([a-z]?)", arch)
    if match is None:
        return True  # A form that is newer than this code is no reason to refuse a card.
    built = int(match[2]), int(match[3])
    if match[4] == "a":
        return built == capability
    return built <= capability and (built[0] == capability[0] or (match[1] == "compute" and not match[4]))


def _install(build: str) -> str:
    return (
        f'pip install --force-reinstall "torch<2.16" torchvision --index-url https://download.pytorch.org/whl/{build}'
    )
