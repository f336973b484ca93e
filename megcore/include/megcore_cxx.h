// MegEngine's C++ interface, on top of the C API. Include <megcore.h>, not this file.
#ifndef MEGCORE_CXX_H_
#define MEGCORE_CXX_H_

// Clients rely on getting all of these.
#include <cstddef>
#include <cstdlib>
#include <functional>
#include <memory>
#include <type_traits>
#include <utility>

#include <atomic>
#include <cstring>
#include <exception>
#include <map>
#include <mutex>
#include <thread>

#include "megcore_computing.h"
#include "megcore_dispatch.h"
#include "megcore_error.h"
#include "megcore_native.h"

namespace megdnn {
template <typename Signature>
using thin_function = ::std::function<Signature>;
}  // namespace megdnn

namespace megcore {

// Runs an operator's CPU tasks. Clients may supply their own.
class CPUDispatcher {
 public:
  using Task = megdnn::thin_function<void()>;
  using MultiThreadingTask = megdnn::thin_function<void(size_t, size_t)>;

  virtual ~CPUDispatcher() noexcept = default;
  // Runs the task once, now or later, in submission order.
  virtual void dispatch(Task&& task) = 0;
  // Calls task(index, thread) for each index below `parallelism`, with thread < nr_threads().
  virtual void dispatch(MultiThreadingTask&& task, size_t parallelism) = 0;
  virtual void sync() = 0;
  virtual size_t nr_threads() = 0;
};

namespace detail {

// Carries the first exception around the C frames between a task and whoever synchronizes.
class ExceptionBox {
 public:
  template <typename Body>
  megcoreStatus_t run(Body&& body) noexcept {
#ifdef __cpp_exceptions
    try {
      body();
    } catch (...) {
      const std::lock_guard<std::mutex> lock(mutex_);
      if (!exception_) exception_ = std::current_exception();
      full_ = true;
      return describe();
    }
#else
    body();
#endif
    return megcoreSuccess;
  }

  bool full() const {
    return full_;
  }

  megcoreStatus_t status() {
    const std::lock_guard<std::mutex> lock(mutex_);
    return exception_ ? describe() : megcoreSuccess;
  }

  std::exception_ptr take() {
    const std::lock_guard<std::mutex> lock(mutex_);
    std::exception_ptr exception;
    std::swap(exception, exception_);
    full_ = false;
    return exception;
  }

  void rethrow() {
    const std::exception_ptr exception = full_ ? take() : nullptr;
    if (exception) std::rethrow_exception(exception);
  }

 private:
  megcoreStatus_t describe() const noexcept {
#ifdef __cpp_exceptions
    try {
      std::rethrow_exception(exception_);
    } catch (const std::exception& error) {
      return megcoreSetLastError(megcoreErrorInternalError, error.what());
    } catch (...) {
    }
#endif
    return megcoreSetLastError(megcoreErrorInternalError, "a task threw an exception");
  }

  std::mutex mutex_;
  std::exception_ptr exception_;
  std::atomic<bool> full_{false};
};

// The C++ side of a CPU handle, kept as an attachment.
struct DispatcherState {
  std::shared_ptr<CPUDispatcher> dispatcher;
  ExceptionBox exceptions;

  static const char* key() { return "megcore.cxx.dispatcher.1"; }
  static DispatcherState& of(void* user) { return *static_cast<DispatcherState*>(user); }
  static void destroy(void* user) { delete static_cast<DispatcherState*>(user); }
};

// A client's dispatcher throws on the thread that calls it, so each thread keeps its own.
// It has a second key because other modules of the process may know only DispatcherState.
class ClientState : public DispatcherState {
 public:
  static const char* key() { return "megcore.cxx.client.1"; }
  static ClientState& of(void* user) { return *static_cast<ClientState*>(user); }

  // The status is this body's alone. The first exception is kept for `rethrow`.
  template <typename Body>
  megcoreStatus_t run(Body&& body) noexcept {
    ExceptionBox box;
    const megcoreStatus_t status = box.run(body);
    if (box.full()) {
      const std::lock_guard<std::mutex> lock(mutex_);
      ExceptionBox().run([&] { kept_.emplace(std::this_thread::get_id(), box.take()); });
    }
    return status;
  }

  void rethrow() {
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto found = kept_.find(std::this_thread::get_id());
    if (found == kept_.end()) return;
    const std::exception_ptr exception = found->second;
    kept_.erase(found);
    std::rethrow_exception(exception);
  }

 private:
  std::mutex mutex_;
  std::map<std::thread::id, std::exception_ptr> kept_;
};

class InlineDispatcher final : public CPUDispatcher {
 public:
  void dispatch(Task&& task) override { task(); }
  void dispatch(MultiThreadingTask&& task, size_t parallelism) override {
    for (size_t index = 0; index < parallelism; ++index) task(index, 0);
  }
  void sync() override {}
  size_t nr_threads() override { return 1; }
};

// Puts tasks on an asynchronous handle. A task that throws fails the handle.
class QueueDispatcher final : public CPUDispatcher {
 public:
  QueueDispatcher(megcoreComputingHandle_t computing, size_t threads, ExceptionBox* exceptions)
      : computing_(computing), threads_(threads), exceptions_(exceptions) {}

  void dispatch(Task&& task) override {
    finish(std::unique_ptr<Job>(new Job{exceptions_, std::move(task), nullptr}));
  }

  void dispatch(MultiThreadingTask&& task, size_t parallelism) override {
    std::unique_ptr<Job> job(new Job{exceptions_, nullptr, std::move(task)});
    if (megcoreDispatchParallel(computing_, runItem, job.get(), parallelism) == megcoreSuccess) {
      finish(std::move(job));
    }
  }

  void sync() override;
  size_t nr_threads() override { return threads_; }

 private:
  struct Job {
    ExceptionBox* exceptions;
    Task task;
    MultiThreadingTask items;
  };

  void finish(std::unique_ptr<Job> job) {
    if (megcoreDispatch(computing_, runAndDelete, job.get()) == megcoreSuccess) (void)job.release();
  }

  static void runItem(void* user, size_t index, size_t thread) {
    Job& job = *static_cast<Job*>(user);
    if (!job.exceptions->full()) job.exceptions->run([&] { job.items(index, thread); });
  }

  static megcoreStatus_t runAndDelete(void* user, megcoreStatus_t soFar) {
    const std::unique_ptr<Job> job(static_cast<Job*>(user));
    if (soFar != megcoreSuccess) return megcoreSuccess;
    return job->task ? job->exceptions->run(job->task) : job->exceptions->status();
  }

  megcoreComputingHandle_t computing_;
  size_t threads_;
  ExceptionBox* exceptions_;
};

inline megcoreDispatcher_t slotsFor(ClientState* state) {
  megcoreDispatcher_t slots = {};
  slots.structSize = sizeof slots;
  slots.user = state;
  slots.dispatch = [](void* user, void (*task)(void*), void* argument) {
    ClientState& self = ClientState::of(user);
    return self.run([&] { self.dispatcher->dispatch([=] { task(argument); }); });
  };
  slots.dispatchParallel = [](void* user, megcoreParallelFunction_t task, void* argument,
                              size_t count) {
    ClientState& self = ClientState::of(user);
    const auto item = [=](size_t index, size_t thread) { task(argument, index, thread); };
    return self.run([&] { self.dispatcher->dispatch(item, count); });
  };
  slots.synchronize = [](void* user) {
    ClientState& self = ClientState::of(user);
    return self.run([&] { self.dispatcher->sync(); });
  };
  slots.release = [](void* user) { delete &ClientState::of(user); };
  slots.countThreads = [](void* user) {
    ClientState& self = ClientState::of(user);
    size_t threads = 0;
    self.run([&] { threads = self.dispatcher->nr_threads(); });
    return threads;
  };
  return slots;
}

// Destroys a half-made handle, also if the error handler throws.
struct HandleDeleter {
  void operator()(megcoreComputingHandle_t computing) const {
    megcoreDestroyComputingHandle(computing);
  }
};
using HandleGuard = std::unique_ptr<megcoreComputingContext, HandleDeleter>;

inline void rethrowFrom(megcoreComputingHandle_t computing, megcoreStatus_t status) {
  void* state = nullptr;
  megcoreGetAttachment(computing, ClientState::key(), &state);
  if (state != nullptr) ClientState::of(state).rethrow();
  if (status == megcoreSuccess) return;
  megcoreGetAttachment(computing, DispatcherState::key(), &state);
  if (state != nullptr) DispatcherState::of(state).exceptions.rethrow();
}

// A task's own exception goes before the one that an error handler makes of it.
inline megcoreStatus_t synchronize(megcoreComputingHandle_t computing) {
#ifdef __cpp_exceptions
  try {
    return c::megcoreSynchronize(computing);
  } catch (...) {
    // The text names a device unless the handle is bad, and asking such a one would fail again.
    const char badHandle[] = "megcoreSynchronize:";
    if (std::strncmp(megcoreGetLastError(), badHandle, sizeof badHandle - 1) != 0) {
      rethrowFrom(computing, megcoreErrorInternalError);
    }
    throw;
  }
#else
  return c::megcoreSynchronize(computing);
#endif
}

}  // namespace detail
}  // namespace megcore

using MegcoreCPUDispatcher = megcore::CPUDispatcher;

// As in C, but if a task of the handle's dispatcher has thrown, throws that exception, once.
// Another call that meets an exception of a client's dispatcher fails with its text, and leaves it
// to the same thread's next megcoreSynchronize.
inline megcoreStatus_t megcoreSynchronize(megcoreComputingHandle_t computing) {
  const megcoreStatus_t status = megcore::detail::synchronize(computing);
  if (status == megcoreSuccess || status == megcoreErrorInternalError) {
    megcore::detail::rethrowFrom(computing, status);
  }
  return status;
}

inline void megcore::detail::QueueDispatcher::sync() {
  ::megcoreSynchronize(computing_);
}

// megcoreCreateComputingHandleWithDispatcher for a C++ dispatcher, of which the handle holds a
// share.
inline megcoreStatus_t megcoreCreateComputingHandleWithCPUDispatcher(
    megcoreComputingHandle_t* computing, megcoreDeviceHandle_t device,
    const std::shared_ptr<MegcoreCPUDispatcher>& dispatcher, unsigned flags = 0) {
  using megcore::detail::ClientState;
  using megcore::detail::DispatcherState;
  if (computing == nullptr || !dispatcher) {
    return megcoreSetLastError(
        megcoreErrorInvalidArgument,
        "megcoreCreateComputingHandleWithCPUDispatcher: `computing` or `dispatcher` is null");
  }
  std::unique_ptr<ClientState> owned(new ClientState);
  owned->dispatcher = dispatcher;
  const megcoreDispatcher_t slots = megcore::detail::slotsFor(owned.get());
  megcoreComputingHandle_t made = nullptr;
  megcoreStatus_t status = megcoreCreateComputingHandleWithDispatcher(&made, device, flags, &slots);
  if (status != megcoreSuccess) return status;
  megcore::detail::HandleGuard guard(made);
  ClientState* state = owned.release();
  status = megcoreAttach(made, DispatcherState::key(), static_cast<DispatcherState*>(state),
                         nullptr, nullptr);
  if (status == megcoreSuccess)
    status = megcoreAttach(made, ClientState::key(), state, nullptr, nullptr);
  if (status == megcoreSuccess) *computing = guard.release();
  return status;
}

// The client's own dispatcher, or one that submits to the handle. Borrowed, and the same for the
// handle's life. Null, with an error, unless the handle is the CPU's.
inline MegcoreCPUDispatcher* megcoreGetCPUDispatcher(megcoreComputingHandle_t computing) {
  using megcore::detail::DispatcherState;
  void* attached = nullptr;
  if (megcoreGetAttachment(computing, DispatcherState::key(), &attached) != megcoreSuccess) {
    return nullptr;
  }
  if (attached != nullptr) return DispatcherState::of(attached).dispatcher.get();

  megcoreComputingInfo_t info = {};
  info.structSize = sizeof info;
  if (megcoreGetComputingInfo(computing, &info) != megcoreSuccess) return nullptr;
  if (info.platform != megcorePlatformCPU) {
    megcoreSetLastError(megcoreErrorUnsupported,
                        "megcoreGetCPUDispatcher: the handle is not on the CPU");
    return nullptr;
  }
  std::unique_ptr<DispatcherState> state(new DispatcherState);
  if (info.kind == megcoreComputingInline) {
    state->dispatcher = std::make_shared<megcore::detail::InlineDispatcher>();
  } else {
    state->dispatcher = std::make_shared<megcore::detail::QueueDispatcher>(computing, info.threads,
                                                                           &state->exceptions);
  }
  if (megcoreAttach(computing, DispatcherState::key(), state.get(), DispatcherState::destroy,
                    &attached) != megcoreSuccess) {
    return nullptr;
  }
  if (attached == state.get()) (void)state.release();
  return DispatcherState::of(attached).dispatcher.get();
}

#endif  // MEGCORE_CXX_H_
