"""Runs one kernel through the CUDA driver's own library."""

import ctypes
import os
import sys
from pathlib import Path

KERNEL = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry twice(.param .u64 cell) {
    .reg .u64 %address;
    .reg .u32 %value;
    ld.param.u64 %address, [cell];
    ld.u32 %value, [%address];
    add.u32 %value, %value, %value;
    st.u32 [%address], %value;
    ret;
}
"""
NO_DEVICE = 100

cuda = ctypes.CDLL("libcuda.so.1")


def call(name, *args):
    if result := getattr(cuda, name)(*args):
        sys.exit(f"{name} returned {result}")


if cuda.cuInit(0) == NO_DEVICE:
    print("no CUDA device")
    sys.exit()

count, device, value = ctypes.c_int(), ctypes.c_int(), ctypes.c_uint32(21)
context, module, kernel, cell = (ctypes.c_void_p() for _ in range(4))
size = ctypes.c_size_t(ctypes.sizeof(value))
call("cuDeviceGetCount", ctypes.byref(count))
call("cuDeviceGet", ctypes.byref(device), int(os.environ["ELASTIC_LOCAL_RANK"]))
call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
call("cuCtxSetCurrent", context)
call("cuModuleLoadData", ctypes.byref(module), KERNEL)
call("cuModuleGetFunction", ctypes.byref(kernel), module, b"twice")
call("cuMemAlloc_v2", ctypes.byref(cell), size)
call("cuMemcpyHtoD_v2", cell, ctypes.byref(value), size)
call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, None, (ctypes.c_void_p * 1)(ctypes.addressof(cell)), None)
call("cuMemcpyDtoH_v2", ctypes.byref(value), cell, size)

Path(os.environ["SHARED"], "seen").write_text(os.environ["NVIDIA_VISIBLE_DEVICES"])
print(f"the kernel computed {value.value} on {count.value} device")
