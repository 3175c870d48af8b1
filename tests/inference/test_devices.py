import pytest
import torch

from maskcount.annotation.errors import MaskCountError
from maskcount.inference.devices import describe_unused_gpu, list_device_names, select_device
from maskcount.inference.network.quantization import supports_quantization

GTX_1080, RTX_4090, JETSON_THOR, FUTURE_GPU = (6, 1), (8, 9), (11, 0), (13, 0)


@pytest.fixture
def install_gpus(monkeypatch):
    def install_capabilities(*capabilities):
        architectures = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(capabilities))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: "GeForce GTX 1080")
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: architectures)
        monkeypatch.setattr(torch.cuda, "set_device", lambda index: None)

    return install_capabilities


def test_gpu_without_kernels_gives_the_cpu_and_a_notice(install_gpus, caplog):
    install_gpus(GTX_1080)
    assert select_device("auto") == torch.device("cpu")
    assert "GTX 1080 is unused" in caplog.text
    assert "compute capability 6.1" in describe_unused_gpu()
    with pytest.raises(MaskCountError, match="no kernels"):
        select_device("cuda")


def test_gpus_with_kernels_are_selected_by_name_and_by_rank(install_gpus, monkeypatch):
    install_gpus(GTX_1080, RTX_4090, JETSON_THOR, FUTURE_GPU)
    assert list_device_names() == ["cpu", "cuda:1", "cuda:3"]
    assert describe_unused_gpu() is None
    assert [str(select_device(name)) for name in ("auto", "cuda", "cuda:3")] == ["cuda:1", "cuda:1", "cuda:3"]
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert [str(select_device(name)) for name in ("auto", "cuda:1")] == ["cuda:3", "cuda:1"]


@pytest.mark.parametrize(
    ("name", "message"), [("cuda:1", "Available devices: cpu, cuda:0"), ("mps", "not available"), ("gpu", "unknown")]
)
def test_unavailable_device_is_refused(install_gpus, name, message):
    install_gpus(RTX_4090)
    with pytest.raises(MaskCountError, match=message):
        select_device(name)


@pytest.mark.parametrize(
    ("capability", "limit", "expected"),
    [
        ("AVX2", "", True),
        ("AVX512", "AVX2", True),
        ("AVX512", "AVX", False),
        ("DEFAULT", "", False),
        ("SVE256", "", False),
    ],
)
def test_8_bit_layers_need_avx2(monkeypatch, capability, limit, expected):
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", limit)
    assert supports_quantization(torch.device("cpu")) is expected
