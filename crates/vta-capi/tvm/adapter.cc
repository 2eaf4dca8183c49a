// Makes the C library TVM 0.18's `ext_dev` device. TVM wants a C++ object for that, so this one file
// is compiled against the user's TVM. The Makefile defines VTA_POLICY and VTA_TVM_CONFIG.

#include <tvm/runtime/device_api.h>
#include <tvm/runtime/registry.h>
#include <vta/extensions.h>
#include <vta/runtime.h>

#include <cstring>
#include <string>

namespace {

using tvm::Device;
using tvm::runtime::Registry;

// TVM's compiled functions ignore what the queue's functions return. An exception is the only way
// out of them, and TVM turns it into a Python one.
[[noreturn]] void Throw(const char* message) {
  VTATakeError();
  // TVM would take the listing in later lines for a stack trace. All of it has been printed.
  throw tvm::runtime::Error("TVMError: " + std::string(message, std::strcspn(message, "\n")));
}

class VtaDevice final : public tvm::runtime::DeviceAPI {
 public:
  void SetDevice(Device) final {}

  void GetAttr(Device, tvm::runtime::DeviceAttrKind kind, tvm::runtime::TVMRetValue* value) final {
    if (kind == tvm::runtime::kExist) *value = 1;
  }

  void* AllocDataSpace(Device, size_t size, size_t, DLDataType) final {
    return VTABufferAlloc(size);
  }

  void* AllocWorkspace(Device, size_t size, DLDataType) final { return VTAWorkspaceAlloc(size); }

  void FreeDataSpace(Device, void* buffer) final {
    try {
      VTABufferFree(buffer);
    } catch (const tvm::runtime::Error&) {
      // Destructors call this, so it must not throw. The cause has been printed.
    }
  }

  void FreeWorkspace(Device device, void* buffer) final { FreeDataSpace(device, buffer); }

  // Every compiled function waits for its own launches.
  void StreamSync(Device, TVMStreamHandle) final {}

 protected:
  void CopyDataFromTo(const void* from, size_t from_offset, void* to, size_t to_offset, size_t size,
                      Device source, Device target, DLDataType, TVMStreamHandle) final {
    int mask = (source.device_type == kDLExtDev ? VTA_MEMCPY_D2H : 0) |
               (target.device_type == kDLExtDev ? VTA_MEMCPY_H2D : 0);
    VTABufferCopy(from, from_offset, to, to_offset, size, mask);
  }
};

bool Register() {
  VTASetDefaults(VTA_TVM_CONFIG, VTA_POLICY);
  VTASetErrorHandler(Throw);
  // TVM's RPC server registers a stand-in that loads this library, so names are overridden.
  Registry::Register("device_api.ext_dev", true).set_body_typed([]() -> void* {
    // Never destroyed: tensors may be freed while the process exits.
    static tvm::runtime::DeviceAPI* device = new VtaDevice();
    return device;
  });
  Registry::Register("vta.simulator.profiler_clear", true).set_body_typed(VTAProfilerClear);
  Registry::Register("vta.simulator.profiler_debug_mode", true).set_body_typed(VTAProfilerDebugMode);
  Registry::Register("vta.simulator.profiler_status", true).set_body_typed([] {
    return std::string(VTAProfilerStatus());
  });
  return true;
}

[[maybe_unused]] const bool registered = Register();

}  // namespace
