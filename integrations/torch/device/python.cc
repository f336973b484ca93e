// The calls of megcore.torch, as the operators torch.ops._megcore. PyTorch then converts their
// arguments and exceptions, and no Python header is needed.
#include <torch/csrc/autograd/engine.h>
#include <torch/library.h>
#include <unistd.h>

#include <thread>

#include "fallback.h"
#include "memory.h"
#include "transfer.h"

namespace megcore::pytorch {
namespace {

// Autograd counts the devices once, at the process's first backward pass, and starts a thread for
// each. It has no public way to take a later one.
struct AutogradEngine : torch::autograd::Engine {
  static void serve(c10::DeviceIndex index) {
    Engine& engine = get_default_engine();
    const bool hasStarted = engine.*(&AutogradEngine::thread_pool_shared_) != nullptr;
    auto& queues = engine.*(&AutogradEngine::device_ready_queues_);
    if (!hasStarted || static_cast<size_t>(index) < queues.size()) return;
    queues.push_back(std::make_shared<torch::autograd::ReadyQueue>());
    std::thread(&AutogradEngine::thread_init, &engine, index, queues.back(), true).detach();
  }
};

pid_t registeringProcess;

// Python need not destroy every tensor before it ends, and the checker would list them as leaks.
void closeDevices() {
  if (getpid() != registeringProcess) return;
  freeAllMemory();
  for (c10::DeviceIndex i = 0; i < deviceCount(); ++i) deviceAt(i).close();
}

c10::Device add(const std::string& spec) {
  const c10::Device device = addDevice(spec).id();
  AutogradEngine::serve(device.index());
  if (device.index() == 0) {
    registeringProcess = getpid();
    std::atexit(closeDevices);
  }
  return device;
}

at::Generator defaultGenerator(c10::Device device) {
  return deviceOf(device).generator();
}

// Gives the handle of the device's current stream, for work on these tensors.
int64_t queueFor(c10::Device device, at::TensorList tensors) {
  for (const at::Tensor& tensor : tensors) streamUsing(tensor);
  return reinterpret_cast<int64_t>(deviceOf(device).currentStream().handle());
}

void reportFailure(c10::Device device) {
  Stream& stream = deviceOf(device).currentStream();
  stream.reportFailure(stream.handle());
}

// Makes a scalar tensor stand for a plain number, whose type does not decide that of a result.
void markAsNumber(const at::Tensor& tensor) {
  tensor.unsafeGetTensorImpl()->set_wrapped_number(true);
}

c10::Dict<std::string, int64_t> fallbacks(bool resets) {
  c10::Dict<std::string, int64_t> byName;
  for (const auto& [name, count] : fallbackCounts(resets)) byName.insert(toString(name), count);
  return byName;
}

TORCH_LIBRARY(_megcore, library) {
  library.def("add", add);
  library.def("default_generator", defaultGenerator);
  library.def("queue_for", queueFor);
  library.def("report_failure", reportFailure);
  library.def("mark_as_number", markAsNumber);
  library.def("fallbacks", fallbacks);
}

}  // namespace
}  // namespace megcore::pytorch
