#include "generator.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/Tensor.h>

#include <utility>

namespace megcore::pytorch {
namespace {

class GeneratorImpl final : public c10::GeneratorImpl {
 public:
  GeneratorImpl(c10::Device device, at::Generator host)
      : c10::GeneratorImpl(device, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)),
        host_(std::move(host)) {}

  const at::Generator& host() const { return host_; }

  void set_current_seed(uint64_t seed) override { locked()->set_current_seed(seed); }
  uint64_t current_seed() const override { return locked()->current_seed(); }
  uint64_t seed() override { return locked()->seed(); }
  void set_state(const c10::TensorImpl& state) override { locked()->set_state(state); }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override { return locked()->get_state(); }

  // Pickling asks for the offset, and sets it again.
  uint64_t get_offset() const override { return 0; }
  void set_offset(uint64_t offset) override {
    TORCH_CHECK(offset == 0, "a megcore generator has no offset; use get_state and set_state");
  }

 private:
  // PyTorch holds this generator's lock around the calls above, but kernels take that of the
  // host's.
  struct Locked {
    std::unique_lock<std::mutex> guard;
    c10::GeneratorImpl* generator;
    c10::GeneratorImpl* operator->() const { return generator; }
  };

  Locked locked() const {
    c10::GeneratorImpl* generator = host_.unsafeGetGeneratorImpl();
    return {std::unique_lock(generator->mutex_), generator};
  }

  GeneratorImpl* clone_impl() const override {
    return new GeneratorImpl(device(), at::Generator(locked()->clone()));
  }

  at::Generator host_;
};

}  // namespace

at::Generator newGenerator(c10::Device device) {
  return at::make_generator<GeneratorImpl>(device, at::detail::createCPUGenerator());
}

const at::Generator& hostGenerator(const at::Generator& generator) {
  const auto* ours = dynamic_cast<const GeneratorImpl*>(generator.unsafeGetGeneratorImpl());
  TORCH_CHECK(ours != nullptr, "Expected a 'megcore' device type for generator but found '",
              generator.device().type(), "'");
  return ours->host();
}

}  // namespace megcore::pytorch
