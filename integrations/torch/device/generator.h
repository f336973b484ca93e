// Random numbers. A device's generator is one of the CPU's, so a seed gives what it gives there.
#ifndef MEGCORE_INTEGRATIONS_TORCH_DEVICE_GENERATOR_H_
#define MEGCORE_INTEGRATIONS_TORCH_DEVICE_GENERATOR_H_

#include <ATen/core/Generator.h>

namespace megcore::pytorch {

at::Generator newGenerator(c10::Device device);

// What to give a CPU kernel in its place. The two share their state.
const at::Generator& hostGenerator(const at::Generator& generator);

}  // namespace megcore::pytorch

#endif  // MEGCORE_INTEGRATIONS_TORCH_DEVICE_GENERATOR_H_
