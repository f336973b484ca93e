#include "tests/conformance/child.h"

#include <dirent.h>
#include <dlfcn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <vector>

#include "tests/conformance/settings.h"

// ThreadSanitizer would otherwise sleep for a second in each child that ends with threads alive.
extern "C" const char* __tsan_default_options() {
  return "atexit_sleep_ms=0";
}

namespace conformance {
namespace {

using Scenario = void (*)();

constexpr int kCannotFork = -1;

int factorySocket = -1;
size_t threadsAtStart = 0;

std::vector<std::string> threadIds() {
  std::vector<std::string> ids;
  DIR* folder = opendir("/proc/self/task");
  if (folder == nullptr) return ids;
  while (const dirent* entry = readdir(folder)) {
    if (entry->d_name[0] != '.') ids.emplace_back(entry->d_name);
  }
  closedir(folder);
  return ids;
}

bool isRunning(const std::string& id) {
  FILE* file = fopen(("/proc/self/task/" + id + "/stat").c_str(), "re");
  if (file == nullptr) return false;
  char line[256] = "";
  const bool running = fgets(line, sizeof line, file) != nullptr && strstr(line, ") R ") != nullptr;
  (void)fclose(file);
  return running;
}

// Gives the child's wait status.
int forkAndWait(void (*scenario)(void*), void* user) {
  const pid_t child = fork();
  if (child < 0) return kCannotFork;
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    scenario(user);
    _exit(0);
  }
  int status = kCannotFork;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

std::string describe(int status) {
  if (status == kCannotFork) return "the child process could not be started";
  if (WIFSIGNALED(status)) return std::string("the child died: ") + strsignal(WTERMSIG(status));
  if (WEXITSTATUS(status) == 0) return "";
  return "the child exited with " + std::to_string(WEXITSTATUS(status));
}

[[noreturn]] void serve(int socket) {
  // If the supervisor ends the tests, a hung child goes with it.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  Scenario scenario = nullptr;
  while (recv(socket, &scenario, sizeof scenario, MSG_WAITALL) == sizeof scenario) {
    const int status =
        forkAndWait([](void* user) { (*static_cast<Scenario*>(user))(); }, &scenario);
    send(socket, &status, sizeof status, MSG_NOSIGNAL);
  }
  _exit(0);
}

}  // namespace

bool startChildFactory() {
  threadsAtStart = threadCount();
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) return false;
  const pid_t factory = fork();
  if (factory == 0) {
    close(ends[0]);
    serve(ends[1]);
  }
  close(ends[1]);
  factorySocket = ends[0];
  return factory > 0;
}

std::string runInChild(Scenario scenario) {
  int status = kCannotFork;
  send(factorySocket, &scenario, sizeof scenario, MSG_NOSIGNAL);
  while (recv(factorySocket, &status, sizeof status, MSG_WAITALL) < 0 && errno == EINTR) {
  }
  return describe(status);
}

std::string runInFork(void (*scenario)(void* user), void* user) {
  return describe(forkAndWait(scenario, user));
}

void require(bool holds, const char* text, const char* file, int line) {
  if (holds) return;
  dprintf(STDOUT_FILENO, "%s:%d: Failure in a child process\n%s\nThe last error was: %s\n", file,
          line, text, megcoreGetLastError());
  _exit(1);
}

size_t threadCount() {
  return threadIds().size();
}

size_t threadCountAtStart() {
  return threadsAtStart;
}

void waitUntilOtherThreadsSleep() {
  const std::string self = std::to_string(syscall(SYS_gettid));
  const auto busy = [&](const std::string& id) { return id != self && isRunning(id); };
  for (int attempt = 0, quiet = 0; attempt < 2000 && quiet < 2; ++attempt) {
    const std::vector<std::string> ids = threadIds();
    quiet = std::any_of(ids.begin(), ids.end(), busy) ? 0 : quiet + 1;
    usleep(1000);
  }
}

const char* threadedHarness() {
  if (dlsym(RTLD_DEFAULT, "__tsan_init") != nullptr) return "ThreadSanitizer";
  // qemu disguises /proc/self/exe, but not this way to the same link.
  char program[512] = "";
  if (readlink("/proc/thread-self/exe", program, sizeof program - 1) < 0) return nullptr;
  const char* name = strrchr(program, '/');
  return name != nullptr && strncmp(name, "/qemu-", 6) == 0 ? "qemu" : nullptr;
}

}  // namespace conformance
