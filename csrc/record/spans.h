// Where the time goes while `torch_ort.explain` watches, and which lines of the program it goes to.
#pragma once

#include <atomic>
#include <chrono>
#include <string>
#include <string_view>
#include <vector>

namespace torch_ort {

// A stretch of one thread's time. torch_ort/costs.py describes the kinds and their fields.
struct Span {
  const char* kind;
  std::string name;
  int line;
  // The position of the span that holds it, or -1.
  int parent;
  // Without those of the spans that it holds.
  double milliseconds = 0;
  // The line and the signature of each op that it is about.
  std::vector<std::pair<int, int64_t>> ops;
};

inline std::atomic<int> span_watchers{0};

// Stands for the line of the program that is running, or that the running node of a backward pass is for. The
// bindings set this hook.
inline int (*find_line)();
inline int current_line() { return span_watchers > 0 ? find_line() : -1; }

// Those since the last call of `forget_spans`, in the order of their starts.
std::vector<Span> spans_so_far();
void forget_spans();

// Makes a span of its own lifetime, if anything watches.
class Timed {
 public:
  explicit Timed(const char* kind, std::string_view name = {}) {
    if (span_watchers > 0) begin(kind, name);
  }
  template <class Records>
  Timed(const char* kind, std::string_view name, const Records& records) : Timed(kind, name) {
    if (position_ < 0) return;
    for (const auto& record : records) ops_.emplace_back(record.line, record.signature->id);
  }
  ~Timed() {
    if (position_ >= 0) end();
  }
  Timed(const Timed&) = delete;
  Timed& operator=(const Timed&) = delete;

 private:
  using Clock = std::chrono::steady_clock;

  void begin(const char* kind, std::string_view name);
  void end();

  int position_ = -1, generation_ = 0;
  Timed* outer_ = nullptr;
  std::vector<std::pair<int, int64_t>> ops_;
  // The first is before the work of watching, and the second after it.
  Clock::time_point entered_, started_;
  Clock::duration inner_{};
};

}  // namespace torch_ort
