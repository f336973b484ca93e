// Deep permutations on the CPU with two threads, as shares of the speed of a flat copy, beside the
// peers that are installed.
//   strided_deep_bench [ELEMENT_BYTES [LIST]]
// Each line of the list is a row-major shape and the source's axes in the destination's order, such
// as "8x3x224x224 -> 0 2 3 1", or a comment after '#'. Without a list, shapes are drawn at random.
// The peer is oneDNN 2 or 3: Debian's libdnnl2, or conda-forge's onednn on LD_LIBRARY_PATH.
#include <cmath>
#include <fstream>
#include <numeric>
#include <random>
#include <sstream>
#include <thread>
#include <utility>

#include "tests/bench/strided_onednn.h"

namespace {

using strided::Copy;
using strided::View;
using Work = std::function<void()>;

constexpr int kThreads = 2;
constexpr int kRounds = 5;
constexpr size_t kDrawn = 28;
constexpr size_t kMostElementBytes = 1024;
constexpr double kMostBytes = 1e12;

// OpenMP's idle threads spin for a while, and would slow whatever runs next.
constexpr std::chrono::milliseconds kSettle{15};

double bytesOf(const View& view) {
  return std::accumulate(view.shape.begin(), view.shape.end(), 1.0 * view.elementSize,
                         std::multiplies<double>());
}

// Ranks 4 to 10 in turn, of 64 to 128 MiB. Most axes are short, and many are odd.
std::vector<View> drawViews(size_t elementSize) {
  static const size_t counts[] = {2,  2,  3,  3,  4,  5,  6,  7,  8,  9,  11, 12,  13,  14,
                                  15, 16, 17, 19, 24, 28, 31, 32, 48, 64, 75, 100, 127, 224};
  // Its numbers are the same everywhere, unlike a distribution's.
  std::mt19937 random(1000 + elementSize);
  std::vector<View> views;
  while (views.size() < kDrawn) {
    View view = {elementSize};
    for (size_t i = 0; i < 4 + views.size() % 7; ++i) {
      view.shape.push_back(counts[random() % std::size(counts)]);
      view.order.insert(view.order.begin() + random() % (i + 1), i);
    }
    const bool fits = bytesOf(view) >= 64 << 20 && bytesOf(view) <= 128 << 20;
    if (fits && !std::is_sorted(view.order.begin(), view.order.end())) views.push_back(view);
  }
  return views;
}

// Empty if the text holds anything else.
std::vector<size_t> numbersIn(std::string text) {
  if (text.find_first_not_of("0123456789x \t\r") != std::string::npos) return {};
  std::replace(text.begin(), text.end(), 'x', ' ');
  std::istringstream words(text);
  std::vector<size_t> numbers;
  for (size_t number = 0; words >> number;) numbers.push_back(number);
  return numbers;
}

View parseView(const std::string& line, size_t elementSize) {
  const size_t arrow = line.find("->");
  if (arrow == std::string::npos) beside_raw::quit("no '->' in: " + line);
  View view = {elementSize, numbersIn(line.substr(0, arrow)), numbersIn(line.substr(arrow + 2))};
  std::vector<size_t> axes(view.shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  if (axes.empty() || bytesOf(view) == 0 || bytesOf(view) > kMostBytes) {
    beside_raw::quit("no usable shape in: " + line);
  }
  if (!std::is_permutation(axes.begin(), axes.end(), view.order.begin(), view.order.end())) {
    beside_raw::quit("the order does not name each axis once in: " + line);
  }
  return view;
}

std::vector<View> readViews(const std::string& path, size_t elementSize) {
  std::ifstream file(path);
  if (!file) beside_raw::quit("cannot open " + path + "; under `bazel run`, give the full path");
  std::vector<View> views;
  for (std::string line; std::getline(file, line);) {
    line = line.substr(0, line.find('#'));
    if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
    views.push_back(parseView(line, elementSize));
  }
  if (views.empty()) beside_raw::quit(path + " lists no shapes");
  return views;
}

std::string nameOf(const View& view) {
  std::string name;
  for (size_t count : view.shape) name += (name.empty() ? "" : "x") + std::to_string(count);
  name += " ->";
  for (size_t axis : view.order) name += " " + std::to_string(axis);
  return name;
}

struct Contender {
  std::string name;
  std::function<Work(const Copy&)> prepare;  // gives nothing for a copy that it cannot do
  std::vector<double> shares;
  size_t wins = 0;  // over megcore
};

class Bench {
 public:
  Bench() {
    megcoreOpenDevice(&device_, "cpu");
    megcoreCreateAsyncComputingHandle(&computing_, device_, kThreads);
    contenders_.push_back({"megcore", [this](const Copy& copy) -> Work {
                             return [this, described = copy.describe()] {
                               megcoreCopyStrided(computing_, &described);
                               megcoreSynchronize(computing_);
                             };
                           }});
    if (oneDnn_.isInstalled()) {
      contenders_.push_back({oneDnn_.name(), [this](const Copy& c) { return oneDnn_.prepare(c); }});
    } else {
      puts("Lacking oneDNN: install libdnnl2, or put conda-forge's onednn on LD_LIBRARY_PATH.");
    }
    puts("Lacking HPTT, which is not packaged. strided_vs_torch.py compares with PyTorch.");
  }

  void run(const std::vector<View>& views) {
    printf("\n%-52s %9s", (std::to_string(views[0].elementSize) + "-byte elements").c_str(),
           "flat GB/s");
    for (const Contender& contender : contenders_) printf(" %11s", contender.name.c_str());
    puts("");
    size_t capacity = 0;
    for (const View& view : views) capacity = std::max<size_t>(capacity, bytesOf(view));
    const strided::Buffers buffers = {strided::variedBuffer(device_, capacity),
                                      strided::variedBuffer(device_, capacity)};
    for (const View& view : views) measure(nameOf(view), Copy(view, buffers));
    megcoreFree(device_, buffers.dst);
    megcoreFree(device_, buffers.src);
    for (Contender& contender : contenders_) sumUp(contender);
  }

 private:
  // The faster of megcore's flat copy on the same threads and one memcpy.
  double flatTime(const Copy& copy) {
    const double libc = beside_raw::timeOf(1, [&] {
      std::memcpy(copy.dst, copy.src, copy.size());
      benchmark::ClobberMemory();
    });
    return std::min(libc, beside_raw::timeOf(1, [&] {
                      megcoreMemcpy(computing_, copy.dst, copy.src, copy.size(),
                                    megcoreMemcpyDeviceToDevice);
                      megcoreSynchronize(computing_);
                    }));
  }

  // Each takes its turn in every round, and its best time counts.
  void measure(const std::string& name, const Copy& copy) {
    std::vector<Work> works;
    for (const Contender& contender : contenders_) works.push_back(contender.prepare(copy));
    std::vector<double> times(works.size(), INFINITY);
    double flat = INFINITY;
    for (int round = 0; round < kRounds; ++round) {
      flat = std::min(flat, flatTime(copy));
      for (size_t i = 0; i < works.size(); ++i) {
        if (!works[i]) continue;
        if (round == 0) std::memset(copy.dst, 0, copy.size());
        times[i] = std::min(times[i], beside_raw::timeOf(1, works[i]));
        if (round == 0) copy.verify(contenders_[i].name);
        if (i > 0) std::this_thread::sleep_for(kSettle);
      }
    }
    printf("%-52s %9.1f", name.c_str(), copy.size() / flat);
    for (size_t i = 0; i < works.size(); ++i) {
      if (!works[i]) {
        printf(" %11s", "-");
        continue;
      }
      printf(" %11.2f", flat / times[i]);
      contenders_[i].shares.push_back(flat / times[i]);
      contenders_[i].wins += times[i] < times[0];
    }
    puts("");
    fflush(stdout);
  }

  void sumUp(Contender& contender) {
    const std::vector<double> shares = std::exchange(contender.shares, {});
    if (shares.empty()) return;
    double logs = 0;
    for (double share : shares) logs += std::log(share);
    printf("%s: geometric mean %.2f, worst %.2f", contender.name.c_str(),
           std::exp(logs / shares.size()), *std::min_element(shares.begin(), shares.end()));
    if (&contender != &contenders_[0]) {
      printf(", ahead of megcore in %zu of %zu", std::exchange(contender.wins, 0), shares.size());
    }
    puts("");
  }

  megcoreDeviceHandle_t device_ = nullptr;
  megcoreComputingHandle_t computing_ = nullptr;
  strided::OneDnn oneDnn_{kThreads};
  std::vector<Contender> contenders_;  // megcore first
};

}  // namespace

int main(int argc, char** argv) {
  const std::vector<size_t> sizes = argc > 1 ? numbersIn(argv[1]) : std::vector<size_t>{2, 4};
  const auto isBad = [](size_t size) { return size == 0 || size > kMostElementBytes; };
  if (argc > 3 || sizes.empty() || std::any_of(sizes.begin(), sizes.end(), isBad)) {
    beside_raw::quit("usage: strided_deep_bench [ELEMENT_BYTES [LIST]], with 1 to 1024 bytes");
  }
  beside_raw::quitOnMegcoreErrors();
  Bench bench;
  for (size_t size : sizes) bench.run(argc > 2 ? readViews(argv[2], size) : drawViews(size));
  return 0;
}
