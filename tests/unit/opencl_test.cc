// What the OpenCL plugin offers beyond the conformance suite. The tests use the last device.
#define CL_TARGET_OPENCL_VERSION 120
#include <dlfcn.h>
#include <gtest/gtest.h>
#include <megcore_opencl.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <string>
#include <vector>

#define ASSERT_OK(call) ASSERT_EQ((call), megcoreSuccess) << megcoreGetLastError()
#define EXPECT_OK(call) EXPECT_EQ((call), megcoreSuccess) << megcoreGetLastError()

// PoCL neither needs a flush nor allocates lazily. These stand between the plugin and the loader,
// to show what a driver that does would see.
static std::atomic<cl_command_queue> lastFlushed{nullptr};
static std::atomic<cl_int> nextWriteFailure{CL_SUCCESS};

cl_int clFlush(cl_command_queue command_queue) {
  static const auto real = reinterpret_cast<decltype(&clFlush)>(dlsym(RTLD_NEXT, "clFlush"));
  lastFlushed = command_queue;
  return real(command_queue);
}

cl_int clEnqueueWriteBuffer(cl_command_queue command_queue, cl_mem buffer, cl_bool blocking_write,
                            size_t offset, size_t size, const void* ptr,
                            cl_uint num_events_in_wait_list, const cl_event* event_wait_list,
                            cl_event* event) {
  static const auto real =
      reinterpret_cast<decltype(&clEnqueueWriteBuffer)>(dlsym(RTLD_NEXT, "clEnqueueWriteBuffer"));
  const cl_int failure = nextWriteFailure.exchange(CL_SUCCESS);
  if (failure != CL_SUCCESS) return failure;
  return real(command_queue, buffer, blocking_write, offset, size, ptr, num_events_in_wait_list,
              event_wait_list, event);
}

// PoCL takes two of its own locks in the opposite order when it terminates a command.
extern "C" const char* __tsan_default_suppressions() {
  return "deadlock:libpocl.so\n";
}

namespace {

constexpr size_t kCount = 256;
constexpr size_t kBytes = kCount * sizeof(int);

testing::AssertionResult refused(megcoreStatus_t status, const char* text) {
  if (status != megcoreSuccess && strstr(megcoreGetLastError(), text) != nullptr) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << megcoreGetErrorName(status) << ": " << megcoreGetLastError();
}

class OpenCL : public testing::Test {
 protected:
  void SetUp() override {
    int count = 0;
    ASSERT_OK(megcoreGetDeviceCount("opencl", &count));
    ASSERT_OK(megcoreOpenDevice(&device, ("opencl:" + std::to_string(count - 1)).c_str()));
    ASSERT_OK(megcoreGetOpenCLContext(device, &context, &id));
    ASSERT_OK(megcoreCreateComputingHandle(&computing, device));
    ASSERT_OK(megcoreMalloc(device, reinterpret_cast<void**>(&memory), kBytes));
  }

  void TearDown() override {
    EXPECT_OK(megcoreDestroyComputingHandle(computing));
    EXPECT_OK(megcoreFree(device, memory));
    EXPECT_OK(megcoreDestroyDeviceHandle(device));
  }

  void fill(megcoreComputingHandle_t on, int value) {
    EXPECT_OK(megcoreFill(on, memory, &value, sizeof value, kBytes));
  }

  std::vector<int> download(megcoreComputingHandle_t on) {
    std::vector<int> values(kCount);
    EXPECT_OK(megcoreMemcpy(on, values.data(), memory, kBytes, megcoreMemcpyDefault));
    return values;
  }

  // Holds the handle's queue from the OpenCL side until the returned event is set.
  cl_event hold(megcoreComputingHandle_t on) {
    cl_command_queue queue = nullptr;
    EXPECT_OK(megcoreGetOpenCLQueue(on, &queue));
    cl_event gate = clCreateUserEvent(context, nullptr);
    EXPECT_EQ(clEnqueueBarrierWithWaitList(queue, 1, &gate, &barrier), CL_SUCCESS);
    return gate;
  }

  void release(cl_event gate, cl_int status) {
    EXPECT_EQ(clSetUserEventStatus(gate, status), CL_SUCCESS);
    clReleaseEvent(gate);
    clReleaseEvent(barrier);
  }

  megcoreDeviceHandle_t device = nullptr;
  megcoreComputingHandle_t computing = nullptr;
  cl_context context = nullptr;
  cl_device_id id = nullptr;
  int* memory = nullptr;
  cl_event barrier = nullptr;  // PoCL aborts if a command fails whose event nobody holds
};

TEST_F(OpenCL, ReportsTheRuntimesOwnFacts) {
  megcoreDeviceInfo_t info{sizeof info};
  ASSERT_OK(megcoreGetDeviceInfo(device, &info));
  char name[1024] = "";
  cl_ulong largest = 0;
  cl_uint alignmentBits = 0;
  clGetDeviceInfo(id, CL_DEVICE_NAME, sizeof name, name, nullptr);
  clGetDeviceInfo(id, CL_DEVICE_MAX_MEM_ALLOC_SIZE, sizeof largest, &largest, nullptr);
  clGetDeviceInfo(id, CL_DEVICE_MEM_BASE_ADDR_ALIGN, sizeof alignmentBits, &alignmentBits, nullptr);
  EXPECT_EQ(info.name, std::string(name).substr(0, sizeof info.name - 1));
  EXPECT_EQ(info.maxAllocationBytes, largest);
  EXPECT_EQ(info.alignment, alignmentBits / 8);
  void* tooLarge = nullptr;
  EXPECT_EQ(megcoreMalloc(device, &tooLarge, largest + 1), megcoreErrorMemoryAllocation);
}

megcoreStatus_t launchAddIndex(const megcoreKernelContext_t* call) {
  cl_kernel kernel = *static_cast<const cl_kernel*>(call->arguments);
  const megcoreResolvedRange_t& range = call->ranges[0];
  const cl_ulong first = range.native.offset / sizeof(int);
  const size_t items = range.sizeInBytes / sizeof(int);
  const bool failed =
      clSetKernelArg(kernel, 0, sizeof(cl_mem), &range.native.allocation) != CL_SUCCESS ||
      clSetKernelArg(kernel, 1, sizeof first, &first) != CL_SUCCESS ||
      clEnqueueNDRangeKernel(static_cast<cl_command_queue>(call->native.stream), kernel, 1, nullptr,
                             &items, nullptr, 0, nullptr, nullptr) != CL_SUCCESS;
  return failed ? megcoreErrorBackend : megcoreSuccess;
}

TEST_F(OpenCL, RunsAKernelBetweenAFillAndACopy) {
  const char* source =
      "kernel void add_index(global int* data, ulong first) {"
      "  data[first + get_global_id(0)] += get_global_id(0);"
      "}";
  cl_program program = clCreateProgramWithSource(context, 1, &source, nullptr, nullptr);
  ASSERT_EQ(clBuildProgram(program, 1, &id, "", nullptr, nullptr), CL_SUCCESS);
  cl_kernel kernel = clCreateKernel(program, "add_index", nullptr);

  fill(computing, 1000);
  const megcoreRange_t range{memory + 3, 100 * sizeof(int), megcoreAccessReadWrite};
  const megcoreKernel_t launch{sizeof launch,     launchAddIndex, &kernel,
                               sizeof(cl_kernel), &range,         1};
  EXPECT_OK(megcoreLaunchKernel(computing, &launch));
  std::vector<int> expected(kCount, 1000);
  for (int i = 0; i < 100; ++i) expected[3 + i] += i;
  EXPECT_EQ(download(computing), expected);
  clReleaseKernel(kernel);
  clReleaseProgram(program);
}

TEST_F(OpenCL, NativeCommandsSeeEarlierWorkAtTheRightOffset) {
  cl_command_queue queue = nullptr;
  cl_mem buffer = nullptr;
  size_t offset = 0;
  ASSERT_OK(megcoreGetOpenCLQueue(computing, &queue));
  ASSERT_OK(megcoreGetOpenCLBuffer(device, memory + 9, &buffer, &offset));
  fill(computing, 1);
  const int marked = 2;
  EXPECT_OK(megcoreFill(computing, memory + 9, &marked, sizeof marked, sizeof marked));
  int seen[2] = {};
  EXPECT_EQ(
      clEnqueueReadBuffer(queue, buffer, CL_TRUE, offset, sizeof seen, seen, 0, nullptr, nullptr),
      CL_SUCCESS);
  EXPECT_EQ(seen[0], 2);
  EXPECT_EQ(seen[1], 1);
}

TEST_F(OpenCL, HostFunctionsAreNativeUnlessAFlushWaits) {
  char name[1024] = "";
  ASSERT_EQ(clGetDeviceInfo(id, CL_DEVICE_NAME, sizeof name, name, nullptr), CL_SUCCESS);
  const bool flushWaits = strstr(name, "Oclgrind") != nullptr;
  megcoreSupport_t support = megcoreSupportAbsent;
  EXPECT_OK(megcoreGetFeatureSupport(device, megcoreFeatureHostFunctions, &support));
  EXPECT_EQ(support, flushWaits ? megcoreSupportEmulated : megcoreSupportNative);
}

TEST_F(OpenCL, HostMemoryHasNoBuffer) {
  void* pinned = nullptr;
  ASSERT_OK(megcoreMallocHost(device, &pinned, kBytes));
  cl_mem buffer = nullptr;
  size_t offset = 0;
  EXPECT_EQ(megcoreGetOpenCLBuffer(device, pinned, &buffer, &offset), megcoreErrorInvalidArgument);
  EXPECT_EQ(megcoreGetOpenCLBuffer(device, &offset, &buffer, &offset), megcoreErrorInvalidArgument);
  EXPECT_EQ(buffer, nullptr);
  EXPECT_OK(megcoreFree(device, pinned));
}

TEST_F(OpenCL, BorrowsAQueueAndLeavesItAlive) {
  cl_command_queue queue = clCreateCommandQueue(context, id, 0, nullptr);
  megcoreComputingHandle_t borrowed = nullptr;
  ASSERT_OK(megcoreCreateComputingHandleWithOpenCLQueue(&borrowed, device, 0, queue));
  cl_command_queue seen = nullptr;
  EXPECT_OK(megcoreGetOpenCLQueue(borrowed, &seen));
  EXPECT_EQ(seen, queue);
  fill(borrowed, 5);
  EXPECT_OK(megcoreDestroyComputingHandle(borrowed));
  EXPECT_EQ(download(computing), std::vector<int>(kCount, 5));
  EXPECT_EQ(clFinish(queue), CL_SUCCESS);
  clReleaseCommandQueue(queue);
}

TEST_F(OpenCL, TimesEventsOnAQueueWithoutProfiling) {
  cl_command_queue queue = clCreateCommandQueue(context, id, 0, nullptr);
  megcoreComputingHandle_t borrowed = nullptr;
  ASSERT_OK(megcoreCreateComputingHandleWithOpenCLQueue(&borrowed, device, 0, queue));
  megcoreEvent_t events[2] = {};
  const auto nap = [](void*, megcoreStatus_t) {
    usleep(3000);
    return megcoreSuccess;
  };
  // Held, so that megcore hears of both events at the same moment.
  cl_event gate = hold(borrowed);
  EXPECT_OK(megcoreRecordEvent(borrowed, &events[0], megcoreEventTiming));
  EXPECT_OK(megcoreDispatch(borrowed, nap, nullptr));
  EXPECT_OK(megcoreRecordEvent(borrowed, &events[1], megcoreEventTiming));
  release(gate, CL_COMPLETE);
  clFinish(queue);
  int64_t time = 0;
  EXPECT_OK(megcoreGetElapsedTime(events[0], events[1], &time));
  EXPECT_GE(time, 3'000'000);
  for (megcoreEvent_t event : events) EXPECT_OK(megcoreDestroyEvent(event));
  EXPECT_OK(megcoreDestroyComputingHandle(borrowed));
  clReleaseCommandQueue(queue);
}

TEST_F(OpenCL, TimesEventsOnARunningQueueWithoutProfiling) {
  cl_command_queue queue = clCreateCommandQueue(context, id, 0, nullptr);
  megcoreComputingHandle_t borrowed = nullptr;
  ASSERT_OK(megcoreCreateComputingHandleWithOpenCLQueue(&borrowed, device, 0, queue));
  megcoreEvent_t events[2] = {};
  EXPECT_OK(megcoreRecordEvent(borrowed, &events[0], megcoreEventTiming));
  fill(borrowed, 1);
  EXPECT_OK(megcoreRecordEvent(borrowed, &events[1], megcoreEventTiming));
  EXPECT_OK(megcoreSynchronizeEvent(events[1], -1));
  int64_t time = -1;
  EXPECT_OK(megcoreGetElapsedTime(events[0], events[1], &time));
  EXPECT_GE(time, 0);
  for (megcoreEvent_t event : events) EXPECT_OK(megcoreDestroyEvent(event));
  EXPECT_OK(megcoreDestroyComputingHandle(borrowed));
  clReleaseCommandQueue(queue);
}

TEST_F(OpenCL, RefusesQueuesThatItCannotUse) {
  megcoreComputingHandle_t borrowed = nullptr;
  const auto borrow = [&](cl_command_queue queue) {
    const megcoreStatus_t status =
        megcoreCreateComputingHandleWithOpenCLQueue(&borrowed, device, 0, queue);
    if (queue != nullptr) clReleaseCommandQueue(queue);
    return status;
  };
  cl_context other = clCreateContext(nullptr, 1, &id, nullptr, nullptr, nullptr);
  EXPECT_TRUE(refused(borrow(nullptr), "no default queue"));
  EXPECT_TRUE(refused(borrow(clCreateCommandQueue(other, id, 0, nullptr)), "another context"));
  EXPECT_TRUE(refused(
      borrow(clCreateCommandQueue(context, id, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, nullptr)),
      "out of order"));
  EXPECT_EQ(borrowed, nullptr);
  clReleaseContext(other);
}

TEST_F(OpenCL, OpensADeviceInTheCallersContext) {
  // Needs a second device, which the fixture has not opened.
  megcoreDeviceHandle_t first = nullptr;
  cl_device_id firstId = nullptr;
  ASSERT_OK(megcoreOpenDevice(&first, "opencl:0"));
  ASSERT_OK(megcoreGetOpenCLContext(first, nullptr, &firstId));
  cl_context own = clCreateContext(nullptr, 1, &firstId, nullptr, nullptr, nullptr);
  megcoreDeviceHandle_t adopted = nullptr;
  EXPECT_TRUE(refused(megcoreOpenOpenCLDevice(&adopted, own, firstId), "already open"));
  EXPECT_TRUE(refused(megcoreOpenOpenCLDevice(&adopted, own, nullptr), "whole device"));
  EXPECT_OK(megcoreDestroyDeviceHandle(first));

  ASSERT_OK(megcoreOpenOpenCLDevice(&adopted, own, firstId));
  cl_command_queue queue = clCreateCommandQueue(own, firstId, 0, nullptr);
  megcoreComputingHandle_t borrowed = nullptr;
  EXPECT_TRUE(refused(megcoreCreateComputingHandleWithOpenCLQueue(&borrowed, device, 0, queue),
                      "another device"));
  EXPECT_OK(megcoreCreateComputingHandleWithOpenCLQueue(&borrowed, adopted, 0, queue));
  EXPECT_OK(megcoreDestroyComputingHandle(borrowed));
  EXPECT_OK(megcoreDestroyDeviceHandle(adopted));
  clReleaseCommandQueue(queue);

  // The offer has lapsed.
  cl_context later = nullptr;
  ASSERT_OK(megcoreOpenDevice(&first, "opencl:0"));
  EXPECT_OK(megcoreGetOpenCLContext(first, &later, nullptr));
  EXPECT_NE(later, own);
  EXPECT_OK(megcoreDestroyDeviceHandle(first));
  clReleaseContext(own);
}

TEST_F(OpenCL, RefusesHandlesOfOtherBackends) {
  megcoreDeviceHandle_t cpu = nullptr;
  megcoreComputingHandle_t onCpu = nullptr;
  ASSERT_OK(megcoreOpenDevice(&cpu, "cpu"));
  ASSERT_OK(megcoreCreateComputingHandle(&onCpu, cpu));
  cl_command_queue queue = nullptr;
  EXPECT_NE(megcoreGetOpenCLContext(cpu, &context, nullptr), megcoreSuccess);
  EXPECT_NE(megcoreGetOpenCLContext(nullptr, &context, nullptr), megcoreSuccess);
  EXPECT_NE(megcoreGetOpenCLQueue(onCpu, &queue), megcoreSuccess);
  EXPECT_NE(megcoreGetOpenCLQueue(nullptr, &queue), megcoreSuccess);
  EXPECT_OK(megcoreDestroyComputingHandle(onCpu));
  EXPECT_OK(megcoreDestroyDeviceHandle(cpu));
}

TEST_F(OpenCL, FlushesEachKindOfCommand) {
  megcoreComputingHandle_t waiter = nullptr;
  megcoreEvent_t event = nullptr;
  ASSERT_OK(megcoreCreateComputingHandle(&waiter, device));
  const auto flushed = [](megcoreStatus_t status, megcoreComputingHandle_t on) {
    cl_command_queue seen = lastFlushed;
    cl_command_queue queue = nullptr;
    EXPECT_OK(megcoreGetOpenCLQueue(on, &queue));
    lastFlushed = nullptr;
    return status == megcoreSuccess && seen == queue;
  };
  const auto hostFunction = [](void*, megcoreStatus_t) { return megcoreSuccess; };
  const megcoreKernel_t kernel{sizeof kernel,
                               [](const megcoreKernelContext_t*) { return megcoreSuccess; }};
  cl_event gate = hold(computing);
  lastFlushed = nullptr;
  EXPECT_TRUE(flushed(megcoreMemset(computing, memory, 0, kBytes), computing));
  EXPECT_TRUE(
      flushed(megcoreMemcpy(computing, memory, memory + 8, 4, megcoreMemcpyDefault), computing));
  EXPECT_TRUE(flushed(megcoreLaunchKernel(computing, &kernel), computing));
  EXPECT_TRUE(flushed(megcoreDispatch(computing, hostFunction, nullptr), computing));
  EXPECT_TRUE(flushed(megcoreRecordEvent(computing, &event, 0), computing));
  EXPECT_TRUE(flushed(megcoreWaitEvent(waiter, event), waiter));
  release(gate, CL_COMPLETE);
  EXPECT_OK(megcoreDestroyEvent(event));
  EXPECT_OK(megcoreDestroyComputingHandle(waiter));
}

TEST_F(OpenCL, ALazyAllocationFailsAtOnce) {
  for (const cl_int code : {CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_RESOURCES}) {
    nextWriteFailure = code;
    void* more = nullptr;
    EXPECT_EQ(megcoreMalloc(device, &more, kBytes), megcoreErrorMemoryAllocation);
    EXPECT_EQ(more, nullptr);
  }
}

TEST_F(OpenCL, KeepsTrackOfALongBacklog) {
  cl_event gate = hold(computing);
  for (int i = 1; i <= 300; ++i) fill(computing, i);
  megcoreEvent_t event = nullptr;
  EXPECT_OK(megcoreRecordEvent(computing, &event, 0));
  EXPECT_EQ(megcoreSynchronizeEvent(event, 0), megcoreNotReady);
  release(gate, CL_COMPLETE);
  EXPECT_OK(megcoreSynchronizeEvent(event, -1));
  EXPECT_OK(megcoreDestroyEvent(event));
  EXPECT_EQ(download(computing), std::vector<int>(kCount, 300));
}

TEST_F(OpenCL, AFaultInAHostFunctionWouldReachTheProgramsCrashHandler) {
  const auto readMask = [](void* mask, megcoreStatus_t soFar) {
    pthread_sigmask(SIG_BLOCK, nullptr, static_cast<sigset_t*>(mask));
    return soFar;
  };
  sigset_t blocked;
  ASSERT_OK(megcoreDispatch(computing, readMask, &blocked));
  ASSERT_OK(megcoreSynchronize(computing));
  EXPECT_EQ(sigismember(&blocked, SIGSEGV), 0);
  EXPECT_EQ(sigismember(&blocked, SIGINT), 1);
}

megcoreStatus_t noteStatus(void* seen, megcoreStatus_t soFar) {
  static_cast<std::vector<megcoreStatus_t>*>(seen)->push_back(soFar);
  return megcoreSuccess;
}

// A failed user event is the one way to make OpenCL terminate commands on purpose.
TEST_F(OpenCL, ATerminatedCommandFailsTheHandleAndHostFunctionsStillRun) {
  megcoreComputingHandle_t failing = nullptr;
  ASSERT_OK(megcoreCreateComputingHandle(&failing, device));
  megcoreEvent_t before = nullptr;
  megcoreEvent_t after = nullptr;
  std::vector<megcoreStatus_t> seen;
  EXPECT_OK(megcoreRecordEvent(failing, &before, 0));
  cl_command_queue queue = nullptr;
  ASSERT_OK(megcoreGetOpenCLQueue(failing, &queue));
  clFinish(queue);

  cl_event gate = hold(failing);
  fill(failing, 1);
  EXPECT_OK(megcoreRecordEvent(failing, &after, 0));
  release(gate, CL_OUT_OF_RESOURCES);
  EXPECT_OK(megcoreDispatch(failing, noteStatus, &seen));
  EXPECT_OK(megcoreDispatch(failing, noteStatus, &seen));

  EXPECT_EQ(megcoreSynchronize(failing), megcoreErrorBackend);
  EXPECT_EQ(seen, std::vector<megcoreStatus_t>(2, megcoreErrorBackend));
  EXPECT_OK(megcoreSynchronizeEvent(before, -1));
  EXPECT_EQ(megcoreSynchronizeEvent(after, -1), megcoreErrorBackend);
  EXPECT_OK(megcoreDestroyEvent(before));
  EXPECT_OK(megcoreDestroyEvent(after));
  EXPECT_OK(megcoreDestroyComputingHandle(failing));

  fill(computing, 2);
  EXPECT_EQ(download(computing), std::vector<int>(kCount, 2));
}

}  // namespace
